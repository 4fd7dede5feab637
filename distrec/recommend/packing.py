"""A run's models as a store keeps them: compressed, and without the tables that loading can compute from the others.

No number changes. A large catalog's stay plain, since a node's processes must then share one mapped copy.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from distrec.features.content.catalog import CONTENT
from distrec.models.base import Tensors
from distrec.models.learned import TABLE_PREFIX
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import ENCODER, INDEX, WEIGHTS, Bundle, bundle_manifest
from distrec.retrieval.tuning import AUTO_ITEMS
from distrec.runtime.artifacts import FORMAT_VERSION, Manifest
from distrec.runtime.artifacts.manifest import entries_for
from distrec.runtime.location import Location
from distrec.runtime.run_layout import CATALOG, EVALUATED, FINAL
from distrec.runtime.store import Snapshot
from distrec.runtime.tensor_files import load_tensors, save_tensors

FEWEST_BYTES = 1 << 20  # of a file that is worth packing


def packed(run: Snapshot, scratch: Path, classes: UserModels = ()) -> Snapshot:
    """A table is left out only once loading has been seen to give it back exactly."""
    stages = {stage: run.artifacts[stage] for stage in (CATALOG, EVALUATED, FINAL) if stage in run.artifacts}
    is_small = stages[FINAL]["items"] < AUTO_ITEMS and stages[FINAL]["format_version"] == FORMAT_VERSION
    if not (is_small and any(map(_large, stages.values()))):
        return run
    lean = [CONTENT, WEIGHTS, INDEX]  # each is computed from those before it
    while True:
        folder = Location.parse(tempfile.mkdtemp(dir=scratch))
        copies = {stage: _copy(manifest, folder / stage, lean) for stage, manifest in stages.items()}
        changed = set().union(*(_changed(run.folder / each, folder / each, classes) for each in (EVALUATED, FINAL)))
        if not (inexact := [file for file in lean if file in changed]):
            return replace(run, artifacts=run.artifacts | copies)
        lean.remove(inexact[0])


def _large(manifest: Manifest) -> list[str]:
    files = manifest["files"]
    return [name for name in files if name.endswith(".safetensors") and files[name]["bytes"] >= FEWEST_BYTES]


def _copy(manifest: Manifest, folder: Location, lean: list[str]) -> Manifest:
    folder.make_folder()
    for name in manifest.names():
        if name in _large(manifest):
            with manifest.on_disk([name]) as source, (folder / name).written_on_disk() as target:
                tensors = load_tensors(source / name)
                save_tensors(_lean(manifest, name, tensors) if name in lean else tensors, target, packed=True)
        else:
            manifest.file(name).copy_to(folder / name)
    copy = manifest.changed(folder, files=entries_for({name: folder / name for name in manifest.names()}))
    copy.write()
    return copy


def _lean(manifest: Manifest, file: str, tensors: Tensors) -> Tensors:
    """The index repeats the model's vectors, and those of items with no events follow from the catalog's columns."""
    if file == WEIGHTS and ENCODER in manifest.names():
        trained = manifest["items"] - manifest["new_items"]
        return {name: each[:trained] if name.startswith(TABLE_PREFIX) else each for name, each in tensors.items()}
    derived = ["vectors"] * (file == INDEX)
    if file == CONTENT and not manifest["encoder"]:  # whose vectors the catalog's table lacks
        derived = ["pointers", "tokens", "vectors"]
    return {name: each for name, each in tensors.items() if name.partition(".")[0] not in derived}


def _changed(stored: Location, copy: Location, classes: UserModels) -> set[str]:
    """The files whose tables load otherwise from the copy."""
    ours, theirs = (_tables(Bundle.load(bundle_manifest(each, classes))) for each in (stored, copy))
    return {file for (file, name), each in ours.items() if not torch.equal(each, theirs[file, name])}


def _tables(bundle: Bundle) -> dict[tuple[str, str], torch.Tensor]:
    parts: dict[str, Any] = {CONTENT: bundle.store.content, WEIGHTS: bundle.model, INDEX: bundle.ivf}
    return {(file, name): each for file, part in parts.items() if part for name, each in part.weights().items()}
