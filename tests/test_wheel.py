"""The wheel is the checkout's package, whole, and asks for all that it imports. `.ci/install` also runs it."""

import ast
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution, distributions, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import distrec
from tests import ROOT

NO_CACHES = shutil.ignore_patterns("__pycache__", ".*")
# Each is imported only for a feature that needs its parent, and their versions are the parent's to choose.
BROUGHT_BY_OTHERS = {"starlette": "ray"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, since a build leaves files behind and would pack those of an earlier one."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "distrec", folder / "distrec", ignore=NO_CACHES)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", folder, source], check=True
    )
    return folder


def files_in(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}


def needed_by(requirement, seen):
    """Adds the installed packages that a requirement brings, each with the extra that it was asked for."""
    for extra in ("", *requirement.extras):
        if (key := (canonicalize_name(requirement.name), extra)) not in seen:
            seen.add(key)
            for inner in map(Requirement, distribution(requirement.name).requires or ()):
                if inner.marker is None or inner.marker.evaluate({"extra": extra}):
                    needed_by(inner, seen)


def test_it_holds_every_file_of_the_package(source, installed):
    assert (
        files_in(installed / "distrec") == files_in(source / "distrec") >= {"py.typed", "evaluation/report/page.html"}
    )


def test_its_command_gives_the_version_with_no_other_package_at_hand(installed):
    (metadata,) = distributions(path=[str(installed)])
    command = [sys.executable, "-B", "-S", installed / "bin" / "distrec", "--version"]
    output = subprocess.check_output(command, env={"PYTHONPATH": installed}, cwd=installed, text=True)
    assert output == f"distrec {metadata.version}\n" == f"distrec {distrec.__version__}\n"


def test_it_asks_for_every_package_that_it_imports(installed):
    (metadata,) = distributions(path=[str(installed)])
    for_users = [line for line in metadata.requires if 'extra == "dev"' not in line and 'extra == "bench"' not in line]
    asked = {canonicalize_name(Requirement(line).name) for line in for_users}
    nodes = [node for file in installed.rglob("distrec/**/*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"distrec"}
    providers = packages_distributions() | {module: [parent] for module, parent in BROUGHT_BY_OTHERS.items()}
    assert "torch" in imported
    assert [name for name in imported if asked.isdisjoint(map(canonicalize_name, providers[name]))] == []


@pytest.mark.skipif(sys.platform != "linux", reason="the pins are those of CI, which runs on Linux")
def test_every_package_that_ci_installs_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "bench" for line in lines]
    needed = set()
    for requirement in map(Requirement, project["dependencies"] + extras):
        if requirement.marker is None or requirement.marker.evaluate():
            needed_by(requirement, needed)
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = {canonicalize_name(Requirement(line).name) for line in lines if not line.startswith("#")}
    # Which CUDA libraries torch brings depends on its build, and it pins them itself.
    assert sorted({name for name, _ in needed if not name.startswith(("nvidia-", "cuda-", "triton"))} - pinned) == []
