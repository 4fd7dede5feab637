"""`lift`: what each arm of an experiment earned, from its arms and a later log."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from distrec.data.preparing.executor import Executor
from distrec.data.preparing.push_down import open_days
from distrec.data.reading.arms import read_arms
from distrec.data.reading.formats.lakehouse import ICEBERG_CATALOG
from distrec.data.schema import ARM, USER
from distrec.evaluation.lift.outcomes import Outcomes
from distrec.evaluation.lift.readout import Readout
from distrec.evaluation.lift.split import checked_split
from distrec.runtime.artifacts import Artifact, Draft, Manifest, fingerprint
from distrec.runtime.artifacts.manifest import MANIFEST
from distrec.runtime.console import Console
from distrec.runtime.databases import Database
from distrec.runtime.errors import InputError
from distrec.runtime.full_disk import naming_full_disk
from distrec.runtime.location import Location
from distrec.runtime.run_layout import ARMS, LISTS, REPORT
from distrec.workflows.config import Config

KIND, TABLE = "lift", "lift.parquet"


def lift(arms: Any, logs: Any, out: Location | None, config: Config, console: Console, overwrite: bool) -> Readout:
    """`arms` and `logs` are paths or frames."""
    control, since = config.lift.control, config.lift.first_day
    if control is None or since is None:
        raise InputError("lift needs --control, the arm to compare with, and --since, the experiment's first day.")
    if out:
        Artifact(out, KIND, "").finished(overwrite=True)  # so that a folder of other files is refused before any work
    with tempfile.TemporaryDirectory(prefix="distrec-") as folder, naming_full_disk(scratch := Location.parse(folder)):
        customers = checked_split(read_arms(_table(arms), config.log, Path(folder)), control, config.lift.planned)
        log = open_days(logs, config.log, data := replace(config.data, window_days=None), Path(folder))
        with console.working(lambda: "reading the log"):
            outcomes = Outcomes.read(log, customers[USER], since, data, Executor(Draft(scratch)))
    readout = Readout(customers[ARM], outcomes, control, config.lift)
    table, page = readout.table(), readout.page()
    for note in (*outcomes.notes, *(f"Warning: {each}" for each in readout.warnings)):
        (console.warn if note.startswith("Warning") else console.say)(note)
    console.table(table.columns, table.rows())
    for _, headline, figures in readout.conclusions():
        console.say(headline, style="bold")
        console.say(f"  {figures}")
    for sentence in readout.advice():
        console.say(sentence)
    if out:
        figures = table.write_csv(float_precision=6)
        if not (artifact := Artifact(out, KIND, fingerprint(figures, str(since), str(config.lift)))).finished(
            overwrite
        ):
            with artifact.writing() as draft:
                draft.file(REPORT).write_text(page)
                with draft.file(TABLE).create() as sink:
                    table.write_parquet(sink)
        written = Manifest.find(out, KIND)
        console.say(f"The report is {written and written.file(REPORT)}")
    return readout


def _table(arms: Any) -> Any:
    """Of a folder of lists, or a run, the file with all of its customers: the lists lack those who get none."""
    if isinstance(arms, str | os.PathLike) and not Database.parse(path := os.fspath(arms)):
        for folder in () if path.startswith(ICEBERG_CATALOG) else (Location.parse(path) / LISTS, Location.parse(path)):
            if (folder / MANIFEST).exists() and (lists := Manifest.find(folder, LISTS)):
                if ARMS not in lists["files"]:
                    raise InputError(f"The lists in {folder} have no arms. Score them with --experiment.")
                return str(lists.file(ARMS))
    return arms
