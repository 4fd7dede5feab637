"""The real `ray job submit`, against a head, a second node and an S3 server. The tests share them, in order."""

import polars as pl
import pytest
import requests

from distrec.runtime.artifacts import Manifest
from distrec.runtime.location import Location
from tests.forking import kill_tree
from tests.nodes import Command, Nodes
from tests.planted import basket_log, group_of
from tests.s3 import KEY, SECRET, new_bucket, s3_environment

TRAINING = ["--model=atem", "--epochs=5", "--set=train.patience=0", "--set=model.dim=16", "--set=train.batch_size=128"]
ANONYMOUS = ["--user-col=none", "--set=evaluate.baselines="]  # each node compiles the kernels that its job uses


@pytest.fixture(scope="module")
def cluster(python, s3_endpoint):
    # Ray would take some 20 seconds to give up on a node.
    impatient = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
    with Nodes(python, **s3_environment(s3_endpoint), **impatient) as nodes:
        nodes.start_head(cpus=1, jobs=True)
        nodes.second = nodes.add_node(cpus=1)
        yield nodes


@pytest.fixture(scope="module")
def uri(s3_endpoint):
    """Of a path in one bucket, with the keys in it, which is the form that could leak them."""
    bucket = new_bucket(s3_endpoint)
    return lambda path: f"s3://{KEY}:{SECRET}@{bucket}/{path}?endpoint_override={s3_endpoint}&scheme=http&region=x"


@pytest.fixture(scope="module")
def finished(cluster, uri, planted_csv):
    """The output of a whole job that lost its second node while it trained."""
    Location.parse(planted_csv).copy_to(Location.parse(uri("orders/log.csv")))
    config = cluster.folder / "job.toml"
    job = (Location.parse("jobs/train.toml").read_text()).replace("wait_seconds = 900", "wait_seconds = 5")
    config.write_text(
        job.replace("s3://my-bucket/orders/", uri("orders")).replace("s3://my-bucket/runs/shop", uri("run"))
    )
    job = cluster.submit("run", "--config", config, "--workers=2", "-k5", *TRAINING, *ANONYMOUS)
    job.wait_for("epoch 2/5")
    kill_tree(cluster.second)
    return job.finish()


def test_a_job_that_loses_a_node_goes_on_with_fewer_workers_and_its_lists_are_right(finished, uri):
    assert "Training atem on 2 CPU workers" in finished and "goes on with 1 CPU worker" in finished
    assert finished.count("epoch 1/5") - finished.count("final epoch 1/5") == 1
    manifest = Manifest.find(Location.parse(uri("run/lists")), "lists")
    lists = pl.concat(pl.read_parquet(manifest.file(name).open()) for name in manifest.names())
    assert sorted(lists["query"]) == sorted(basket_log()["item"].unique().to_list() * 5)
    assert all(group_of(item) == group_of(query) for query, item in lists.select("query", "item").rows())


def test_no_key_is_in_the_output_the_run_or_rays_logs(finished, uri, cluster):
    run = Location.parse(uri("run"))
    files = {info.path: run.at(info.path).open().read() for info in run.children(recursive=True) if info.is_file}
    assert b"pid=" in files[f"{run.path}/ray.log"]
    files |= {log: log.read_bytes() for log in cluster.folder.glob("session_latest/logs/**/*") if log.is_file()}
    assert [name for name, content in files.items() if SECRET.encode() in content] == []
    assert SECRET not in finished


def test_the_job_fails_with_our_exit_code_and_reason(finished, uri, cluster):
    output = cluster.submit("score", uri("run"), "--out", "lists", "--config", "jobs/score.toml").finish(status=1)
    assert "which Ray removes after the job" in output
    assert "exit code 2" in output


def test_distrec_submit_exits_as_the_job_does_and_a_stopped_job_is_no_success(cluster):
    def submitted(script):
        submit = [cluster.python, "-m", "distrec", "submit", "--address", cluster.jobs_address]
        return Command([*submit, "--", "sh", "-c", script], cluster.folder, cluster.environment, cluster)

    failing, waiting = submitted("echo kept $((6 * 7)); exit 3"), submitted("echo begun $((6 * 7)); sleep 600")
    waiting.wait_for("begun 42")
    headers = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
    jobs = requests.get(f"{cluster.jobs_address}/api/jobs/", headers=headers, timeout=60).json()
    (job,) = (each["submission_id"] for each in jobs if "sleep 600" in each["entrypoint"])
    requests.post(f"{cluster.jobs_address}/api/jobs/{job}/stop", headers=headers, timeout=60)
    assert "kept 42" in failing.finish(status=3)
    assert "has stopped" in waiting.finish(status=130)


def test_a_search_keeps_its_trials_in_the_bucket(finished, uri, cluster):
    job = Location.parse("jobs/tune.toml").read_text().replace("s3://my-bucket/orders/", uri("orders"))
    (config := cluster.folder / "tune.toml").write_text(job.replace("s3://my-bucket/searches/shop", uri("search")))
    output = cluster.submit("tune", "--config", config, "--trials=2", "--model=atem", "--epochs=1", *ANONYMOUS).finish()
    best = Location.parse(uri("search/best.toml")).read_text()
    assert "is the best of 2" in output and 'name = "atem"' in best and SECRET not in best + output


def test_a_job_with_another_token_is_turned_away(cluster):
    assert "Authentication" in cluster.submit("--help", RAY_AUTH_TOKEN="another").finish(status=1)
