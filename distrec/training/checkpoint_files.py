"""A checkpoint as a folder of safetensors and JSON."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import load_file, save_file

from distrec.runtime.artifacts import FORMAT_VERSION
from distrec.runtime.location import Location
from distrec.training.checkpoint import Checkpoint, Partway

_POSITION, _LATEST, _BEST = "position.json", "latest.safetensors", "best.safetensors"
_SAMPLE = "replays_sample"


def write_checkpoint(state: Checkpoint, folder: Path) -> None:
    snapshots = {_LATEST: state.latest} | ({} if state.best is state.latest else {_BEST: state.best})
    for name, snapshot in snapshots.items():
        with Location.parse(folder / name).written_on_disk() as path:
            save_file(snapshot, path)
    position = {"format_version": FORMAT_VERSION, "best_epoch": state.best_epoch, "history": state.history}
    position |= {"partway": state.partway and asdict(state.partway)} | ({_SAMPLE: True} if state.replays_sample else {})
    (folder / _POSITION).write_text(json.dumps(position))


def read_checkpoint(folder: Path) -> Checkpoint:
    position = json.loads((folder / _POSITION).read_text())
    latest = load_file(folder / _LATEST)
    best = load_file(folder / _BEST) if (folder / _BEST).exists() else latest
    partway = position["partway"] and Partway(**position["partway"])
    return Checkpoint(position["history"], position["best_epoch"], best, latest, partway, _SAMPLE in position)
