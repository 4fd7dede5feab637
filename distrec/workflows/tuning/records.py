"""What a search leaves in its folder. It is rewritten after each trial, and is all that a resumed search reads."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import polars as pl
import tomli_w

from distrec.runtime.artifacts import FORMAT_VERSION, Recipe, remove_if_ours, sealed, unsealed
from distrec.runtime.errors import InputError, without_credentials
from distrec.runtime.location import Location
from distrec.runtime.migrations import migrated
from distrec.runtime.run_layout import BEST, TRIALS, TUNING
from distrec.workflows.config import as_sections
from distrec.workflows.tuning.search import Search, Trial
from distrec.workflows.tuning.trial import TRIAL_PREFIX


@dataclass(frozen=True)
class Records:
    folder: Location
    recipe: Recipe
    task: str
    metric: str

    @cached_property
    def fingerprint(self) -> str:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return self.recipe.fingerprint([migrated(self.recipe.kind, (self.folder / TUNING).read_json())], False)
        return self.recipe.fingerprint([], False)

    def read(self, overwrite: bool) -> dict[str, Any]:
        """`trials`, `seconds` and any `test`, of this very search."""
        file, fresh = self.folder / TUNING, {"trials": [], "seconds": 0.0}
        if not file.exists():
            if taken := [name for name in (BEST, TRIALS) if (self.folder / name).exists()]:
                raise InputError(f"{self.folder / taken[0]} is not a search's own. Move it, or use another --out.")
            return fresh
        try:
            stored = unsealed(file.read_json())
            if stored["fingerprint"] == self.fingerprint:
                return stored | {"trials": [Trial(**each) for each in stored["trials"]]}
            fault = "a search with other data, settings or space"
        except (ValueError, KeyError, TypeError, AttributeError):
            fault = f"a damaged {TUNING}"
        if not overwrite:
            raise InputError(f"{self.folder} holds {fault}. Add --overwrite to start afresh, or choose another --out.")
        for name in (BEST, TRIALS):
            (self.folder / name).remove()
        return fresh

    def write(self, search: Search, test: dict[str, Any] | None = None) -> None:
        """Only the defaults' and the best trial's models are kept."""
        ended, best = search.ended, search.best
        header = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "recipe": self.recipe.record,
            "list": self.task,
            "metric": self.metric,
        }
        progress = {"seconds": search.seconds, "best": best and best.number, "trials": list(map(asdict, ended))}
        (self.folder / TUNING).write_json(sealed(header | progress | {"test": test}))
        rows = [
            {"trial": each.number, "state": each.state, self.metric: each.value}
            | {key: each.settings.get(key) for key in search.space}
            | {"seconds": each.seconds, "note": each.note}
            for each in ended
        ]
        table = pl.DataFrame(
            rows, schema_overrides={self.metric: pl.Float64, "note": pl.String}, infer_schema_length=None
        )
        with (self.folder / TRIALS).replacing() as draft, draft.create() as sink:
            table.write_parquet(sink)
        for trial in ended:
            if trial.number and trial is not best:
                remove_if_ours(self.model_of(trial))

    def model_of(self, trial: Trial) -> Location:
        return self.folder / f"{TRIAL_PREFIX}{trial.number}"

    def write_best(self, settings: dict[str, Any], comment: str) -> None:
        (self.folder / BEST).write_text(without_credentials(f"# {comment}\n\n{tomli_w.dumps(as_sections(settings))}"))
