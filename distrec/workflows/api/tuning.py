"""`distrec.tune`. It runs the command in a process of its own, since Ray takes over the streams and signals of one."""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import polars as pl
import tomli_w

from distrec.runtime.caller import library_call
from distrec.runtime.errors import InputError, TrainingError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import BEST, TRIALS, TUNING
from distrec.workflows.api.inputs import Place, table_file, vectors_file
from distrec.workflows.config import MODEL_NAME, Config, as_sections, dotted
from distrec.workflows.flags import SETTING_OF

_BAD_INPUT = 2
_CARRIER = "distrec_callers_model"


class Tuning(NamedTuple):
    best: dict[str, Any]  # for `fit(log, settings=...)`
    trials: pl.DataFrame
    verdict: str  # of the winner against the defaults, on the test slice


@library_call()
def tune(
    log: Any,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    space: Mapping[str, Any] | None = None,
    model: Any = None,
    items: Any = None,
    vectors: Any = None,
    settings: Mapping[str, Any] | None = None,
    out: Place | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Tuning:
    """Search for settings on Ray Tune, as `distrec tune` does. Columns are named in `settings`, as "log.item_col".

    With `out`, the same call again goes on after the last trial.
    """
    chosen = {"tune.trials": trials, "tune.minutes": minutes, "tune.space": space, MODEL_NAME: model}
    config = Config.read(
        overrides={**(settings or {}), **{key: each for key, each in chosen.items() if each is not None}}
    )
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        files = {} if items is None else {SETTING_OF["items"]: table_file(items, scratch)}
        files |= {} if vectors is None else {SETTING_OF["vectors"]: vectors_file(vectors, config.log.item_col, scratch)}
        own = {MODEL_NAME: config.classes[0].network_class} if config.classes else {}
        given = {**config.given, **files} | {key: _carried(each, scratch) for key, each in own.items()}
        Path(scratch, "tune.toml").write_text(tomli_w.dumps(as_sections(given)), encoding="utf-8")
        logs = log if isinstance(log, Sequence) and not isinstance(log, str) else [log]
        paths, place = (
            [table_file(each, scratch, f"log-{number}") for number, each in enumerate(logs)],
            out or Path(scratch, "out"),
        )
        flags = [f"--out={os.fspath(place)}", f"--config={Path(scratch, 'tune.toml')}", *["--overwrite"] * overwrite]
        _command(["tune", *flags, "--", *paths], scratch, verbose)
        folder = Location.parse(place)
        comment, _, text = (folder / BEST).read_text().partition("\n")
        best = {key: each for key, each in dotted(tomllib.loads(text)).items() if scratch not in str(each)}
        (folder / BEST).write_text(f"{comment}\n\n{tomli_w.dumps(as_sections(best))}")  # less the frames' files
        with (folder / TRIALS).open() as source:
            return Tuning(best | own, pl.read_parquet(source.read()), (folder / TUNING).read_json()["test"]["sentence"])


def _carried(model: type[Any], scratch: str) -> str:
    """An import path for any class, even one that only a notebook has."""
    source = f"import pickle\n\nModel = pickle.loads({cloudpickle.dumps(model)!r})\n"
    Path(scratch, f"{_CARRIER}.py").write_text(source)
    return f"{_CARRIER}:Model"


def _command(arguments: list[str], scratch: str, verbose: bool) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, scratch]), "PYTHONIOENCODING": "utf-8"}
    with (
        Path(scratch, "errors").open("w+", encoding="utf-8", errors="replace") as errors,
        subprocess.Popen(
            [sys.executable, "-m", "distrec", *arguments],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
        ) as command,
    ):
        try:
            for line in command.stdout or ():
                if verbose:
                    print(line, end="", flush=True)
            status = command.wait()
        finally:
            command.terminate()  # on which it ends its Ray
            command.wait()
        errors.seek(0)
        if status:
            message = errors.read().rpartition("distrec: ")[2].strip() or f"The search ended with status {status}."
            raise (InputError if status == _BAD_INPUT else TrainingError)(message)
