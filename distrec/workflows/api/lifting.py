"""`distrec.lift`."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

import polars as pl

from distrec.runtime.caller import library_call
from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.workflows import lift as stage
from distrec.workflows.api.evaluating import Settings, framed
from distrec.workflows.api.inputs import Place
from distrec.workflows.config import Config
from distrec.workflows.flags import SETTING_OF


@dataclass(frozen=True)
class Lift:
    """An experiment's read-out. A notebook shows the whole page."""

    verdict: str
    table: pl.DataFrame  # as in lift.parquet
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return framed(self.html)


@library_call()
def lift(
    arms: Any,
    log: Any,
    *,
    control: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    shares: dict[str, float] | None = None,
    detect: float | None = None,
    out: Place | None = None,
    settings: Settings = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Lift:
    """Each arm's buyers, orders and revenue per assigned customer, against the `control`, with 95% intervals.

    `arms` and `log` are frames or paths. The other arguments mean what the flags of `distrec lift` do.
    """
    planned = shares and ",".join(f"{arm}={share}" for arm, share in shares.items())
    flags = {"control": control, "since": since, "until": until, "shares": planned, "detect": detect}
    chosen = {SETTING_OF[flag]: value for flag, value in flags.items() if value is not None}
    config, place = Config.read(overrides={**(settings or {}), **chosen}), None if out is None else Location.parse(out)
    found = stage.lift(arms, log, place, config, Console.for_library(verbose), overwrite)
    sentences = [f"{headline} {figures}" for _, headline, figures in found.conclusions()]
    return Lift(" ".join([*sentences, *found.advice()]), found.table(), found.page())
