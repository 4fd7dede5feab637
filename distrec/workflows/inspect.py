"""`distrec inspect`: what would be read of a log, and the command that reads it. Only its first rows are looked at."""

import json
import shlex
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from distrec.data.preparing.purchase_rules import PurchaseRules, Words
from distrec.data.reading.columns import NONE, LogSettings, flag_for
from distrec.data.reading.formats.table import CHUNK_ROWS, Table, shortened
from distrec.data.reading.formats.warehouse import Warehouse
from distrec.data.reading.guesses import ids_stand_on_first_rows, likely_columns
from distrec.data.reading.log import Log, Source
from distrec.data.reading.orders import basket_fields, filled_in, partly_given
from distrec.data.schema import BASKET, ITEM, TIME, USER
from distrec.runtime.console import Console
from distrec.workflows.config import Config
from distrec.workflows.flags import ALL_FLAGS

_ROWS_SHOWN = 5


def inspect(logs: Sequence[str], config: Config, config_file: str | None, console: Console) -> None:
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        source = Source.of_log(logs, config.log, Path(scratch))
        for each in source.files:
            if isinstance(each, Warehouse):
                each.most_rows = CHUNK_ROWS
        guesses: dict[str, Any] = {}
        if table := next((table for table in source.tables if table.headers), None):
            _show_table(table, len(source.tables) - 1, console)
            guesses = _guess_columns(table, config.log, console)
        settings = replace(config.log, **guesses)
        log = Log.of_events(source, settings, config.data.filter_roles)
        if (events := next(log.chunks(), None)) is None or table is None:
            raise log.no_rows()
        if basket_fields(log.schema):
            events = filled_in(events, partly_given(events))
        _show_events(log, events, console)
        rules = PurchaseRules.for_log(log, config.data, reads_context=BASKET not in log.schema)
        rules.marked(events, dropped := Counter[str](), words := Words())
        for reason, rows in (+dropped).items():
            console.say(f"  {rows:,} of them would be dropped, as they {reason}.")
        rules.require_plain(words)
    console.say("\nTo train on it:", style="bold")
    in_file = Config.read(config_file).given
    given = {key: value for key, value in config.given.items() if in_file.get(key) != value}
    console.say(_command(logs, config_file, given | {f"log.{name}": value for name, value in guesses.items()}))


def _show_table(table: Table, others: int, console: Console) -> None:
    console.say(
        f"{table.name} is {table.kind}." + f" {others:,} more will be read with it." * bool(others), style="bold"
    )
    first = table.head(table.headers, 3)
    console.table(["column", "first values"], ([_shown(each.name), ", ".join(map(_shown, each))] for each in first))


def _guess_columns(table: Table, settings: LogSettings, console: Console) -> dict[str, Any]:
    guesses: dict[str, Any] = {}
    if not settings.fill_down and ids_stand_on_first_rows(table, settings):
        console.say("A basket's id seems to stand only on its first row, which needs log.fill_down.")
        guesses["fill_down"], settings = True, replace(settings, fill_down=True)
    for role, (best, *others) in likely_columns(table, settings).items():
        guesses[f"{role}_col"] = best.strip()
        also = f" It could also be {' or '.join(map(repr, others))}." if others else ""
        if best == NONE:
            console.say(
                f"The {role} needs {flag_for(role)} {NONE}: the first values of the column so named do not fit."
            )
        else:
            console.say(f"The {role} needs {flag_for(role)}, and {best!r} is a guess.{also}")
    return guesses


def _show_events(log: Log, events: pl.DataFrame, console: Console) -> None:
    columns = ", ".join(f"{role} = {' + '.join(map(_shown, headers))}" for role, headers in log.columns.items())
    console.say(f"\nIt would be read with {columns}:", style="bold")
    console.table(events.columns, ([*map(_shown, row)] for row in events.head(_ROWS_SHOWN).rows()))
    for note in log.notes:
        console.say(f"  {note}")
    if BASKET not in log.schema:
        console.say("  With no basket column, each user's events are a history.")
        if events.schema.get(TIME) == pl.Datetime and (events[TIME].dt.date() == events[TIME]).all():
            key = shlex.quote(",".join(log.columns[USER] + log.columns[TIME]))
            console.say(f"  To make a basket of each user's day, add --basket-col {key}")
    counts = [
        f"{events[role].drop_nulls().n_unique():,} {role}s" for role in log.columns if role in (ITEM, BASKET, USER)
    ]
    gaps = [f" {nulls:,} have no {role}." for role in events.columns if (nulls := events[role].null_count())]
    console.say(f"  The first {len(events):,} events have {', '.join(counts)}.{''.join(gaps)}")


def _command(logs: Sequence[str], config_file: str | None, settings: dict[str, Any]) -> str:
    flags = {flag.setting: flag.name for flag in ALL_FLAGS if "action" not in flag.options}
    words = ["distrec", "run", *(f"./{log}" if log.startswith("-") else log for log in logs), "--out", "runs/first"]
    words += [f"--config={config_file}"] if config_file else []
    for key, value in settings.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if key in flags:
            words += [f"{flags[key]}={text}"] if text.startswith("-") else [flags[key], text]
        else:  # where --set would read the text as TOML, it is written so
            is_bare = not (isinstance(value, str) and value.startswith(('"', "'", "[")))
            words += ["--set", f"{key}={text if is_bare else json.dumps(value, ensure_ascii=False)}"]
    return shlex.join(words)


def _shown(value: object) -> str:
    """Control characters in a user's file must not reach their terminal."""
    text = "" if value is None else shortened(str(value.to_list() if isinstance(value, pl.Series) else value), 40)
    return text if text.isprintable() and text == text.strip() else repr(text)
