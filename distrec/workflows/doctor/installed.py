"""What a process has installed. This imports only the standard library, since it also runs where nothing else is."""

import hashlib
import platform
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

MISSING = "missing"
_PACKAGES = ("ray", "torch", "numpy", "pyarrow", "polars", "scipy", "numba", "safetensors")


def installed() -> dict[str, str]:
    versions = {"Python": ".".join(platform.python_version_tuple()[:2]), "distrec": _source_digest()}
    return versions | {name: _release(name) for name in _PACKAGES} | {"faiss": _release("faiss-gpu", "faiss-cpu")}


def _release(*names: str) -> str:
    """Without the build, as in `+cpu`, in which a head node may well differ from a GPU node."""
    return next((each.version.partition("+")[0] for name in names for each in distributions(name=name)), MISSING)


def _source_digest() -> str:
    """Code that is shipped with a job has no version, and two checkouts of one version may differ."""
    spec = find_spec("distrec")
    if spec is None or spec.origin is None:
        return MISSING
    sources = (file.read_bytes() for file in sorted(Path(spec.origin).parent.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]
