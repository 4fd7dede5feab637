"""The files in cluster/, against Kubernetes's and Ray's own schemas and distrec's own parser."""

import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import psutil
import pytest
import yaml

from distrec.cli.arguments import command_line
from distrec.workflows.config import Config, parse_assignments
from tests import ROOT

CLUSTER = ROOT / "cluster"
OLDEST_KUBERNETES = "1.30"
RESOURCES = [
    each for file in sorted(CLUSTER.glob("kubernetes/*.yaml")) for each in yaml.safe_load_all(file.read_text())
]
BY_KIND = {resource["kind"]: resource for resource in RESOURCES}


def values_of(key, tree):
    if isinstance(tree, dict):
        if key in tree:
            yield tree[key]
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from values_of(key, branch)


@pytest.mark.parametrize("kind", BY_KIND)
def test_kubernetes_knows_every_field_of_its_own_kinds_and_of_kuberays_pods(kind):
    checked = [resource := BY_KIND[kind]]
    if resource["apiVersion"] == "ray.io/v1":
        checked = [{"apiVersion": "v1", "kind": "PodTemplate", "template": t} for t in values_of("template", resource)]
    assert checked
    for each in checked:
        kubernetes_validate.validate(each, OLDEST_KUBERNETES, strict=True)


@pytest.mark.parametrize(("kind", "most_gpus"), [("RayCluster", 4), ("RayJob", 2)])
def test_rays_autoscaler_finds_the_gpus_and_keeps_work_off_the_head(kind, most_gpus):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    spec = BY_KIND[kind]["spec"].get("rayClusterSpec", BY_KIND[kind]["spec"])
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": spec})
    groups = config["available_node_types"]
    assert sum(group["max_workers"] * group["resources"].get("GPU", 0) for group in groups.values()) == most_gpus
    assert not groups[config["head_node_type"]]["resources"].get("CPU")
    assert spec["rayVersion"] == version("ray")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray Serve's own, at its import
def test_the_vm_file_meets_rays_schema_and_ray_start_takes_its_options():
    from ray.autoscaler._private.util import prepare_config, validate_config
    from ray.scripts.scripts import start

    config = prepare_config(yaml.safe_load((CLUSTER / "aws.yaml").read_text()))
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    for role in ("head", "worker"):
        options = config[f"{role}_start_ray_commands"][-1].partition("ray start")[2]
        assert start.make_context("start", shlex.split(options)).params["head"] == (role == "head")


def test_ray_up_finds_each_images_home_and_gives_only_the_workers_gpus():
    docker = yaml.safe_load((CLUSTER / "aws.yaml").read_text())["docker"]
    stages = dict(re.findall(r"^FROM \S+ AS (\w+)(.*?)(?=^FROM|\Z)", (CLUSTER / "Dockerfile").read_text(), re.M | re.S))
    for role in ("head", "worker"):
        assert "\nENV HOME=/home/ray\n" in stages[docker[f"{role}_image"].partition(":")[2]]
        options = docker.get("run_options", []) + docker.get(f"{role}_run_options", [])
        assert ("--gpus=all" in options) == (role == "worker")


def test_every_command_is_one_that_distrec_takes_with_a_config_that_the_image_holds():
    lines = [
        *values_of("entrypoint", RESOURCES),
        *(" ".join(words) for key in ("command", "args") for words in values_of(key, RESOURCES)),
    ]
    commands = [shlex.split(line[found.end() :]) for line in lines for found in re.finditer("-m distrec", line)]
    assert sorted(command[0] for command in commands) == ["nightly", "run", "serve", "submit"]
    for arguments in map(command_line().parse_args, commands):
        if arguments.command == "submit":
            continue
        file = arguments.config and str(ROOT / Path(arguments.config).relative_to("/home/ray"))
        Config.read(file, parse_assignments(arguments.set))


def test_the_server_takes_its_token_from_a_secret():
    (variable,) = (each for variables in values_of("env", BY_KIND["Deployment"]) for each in variables)
    assert (variable["name"], list(variable["valueFrom"])) == ("DISTREC_TOKEN", ["secretKeyRef"])


def test_every_image_is_a_target_of_the_dockerfile_and_only_gpu_pods_get_cuda():
    targets = re.findall(r"^FROM \S+ AS (\w+)", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE)
    for container in (container for pod in values_of("containers", RESOURCES) for container in pod):
        target = "cuda" if "nvidia.com/gpu" in container["resources"]["limits"] else "cpu"
        assert (container["image"], target in targets) == (f"distrec:{target}", True)


def test_the_local_cluster_runs_a_job_passes_on_the_status_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    script = "ray job submit -- true; echo waiting; read; exit 3"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with psutil.Popen([CLUSTER / "local.sh", "bash", "-c", script], text=True, **pipes) as process:
        output = ""
        while (line := process.stdout.readline()) not in ("waiting\n", ""):
            output += line
        started = process.children(recursive=True)
        assert "raylet" in [child.name() for child in started], output
        process.communicate("\n", timeout=120)
    assert "succeeded" in output
    assert process.returncode == 3
    assert psutil.wait_procs(started, timeout=10)[1] == []
