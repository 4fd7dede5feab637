"""Columns that nobody named, but that change what a log means: its event types, its statuses and its dates."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from distrec.data.reading.columns import NONE, LogSettings, find_column, flag_for, plain_candidates, plain_column
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.table import Table
from distrec.data.reading.plain_words import Meaning, meaning_of_event, meaning_of_status
from distrec.data.reading.sample import Sample
from distrec.data.schema import EVENT, STATUS, TIME
from distrec.runtime.errors import InputError

_MOST_WORDS = 30
_OTHER_DATES = re.compile(
    "birth|dob|sign|regist|join|releas|launch|expir|updat|modif|publish|since|first|last|load|export"
)


def with_telling_columns(
    tables: Sequence[Table], taken: Collection[str], settings: LogSettings, *, has_time: bool
) -> LogSettings:
    """The settings, naming those of these columns that a plain name or the first values show."""
    table = tables[0]
    event = settings.event_col or next(
        filter(None, (find_column(each, EVENT) or plain_column(each, EVENT, taken) for each in tables)), None
    )
    statuses = {fold(h): h for each in tables for h in plain_candidates(each, STATUS, [*taken, event or ""])}
    sample = Sample(table, settings, [h for h in table.headers if h not in (*taken, event, *statuses.values())], 10_000)
    event = event or next((header for header in sample.headers if _holds_events(sample.values(header))), None)
    found = [*statuses.values(), *(h for h in sample.headers if h != event and _holds_statuses(sample.values(h)))]
    time = settings.time_col or (None if has_time else _dates_of_events(table, sample))
    return replace(settings, event_col=event, status_col=settings.status_col or ",".join(found) or None, time_col=time)


def _holds_events(values: pl.Series) -> bool:
    """A column of channels may hold `search` and `click`, but hardly a purchase or a return as well."""
    meanings = {meaning_of_event(word) for word in _few_words(values)}
    if Meaning.INTEREST in meanings:
        return Meaning.PURCHASE in meanings or ("view" in _few_words(values) and None not in meanings)
    return meanings == {Meaning.PURCHASE, Meaning.RETURN} and not _holds_statuses(values, but="sale|purchase")


def _holds_statuses(values: pl.Series, but: str = "$^") -> bool:
    meanings = [meaning_of_status(word) for word in _few_words(values) if not re.match(but, word)]
    return {Meaning.PURCHASE, Meaning.RETURN} <= set(meanings) and 2 * meanings.count(None) < len(meanings)


def _few_words(values: pl.Series) -> list[str]:
    words = values.drop_nulls().unique()
    return words.str.to_lowercase().to_list() if len(words) <= _MOST_WORDS else []


def _dates_of_events(table: Table, sample: Sample) -> str | None:
    """With no time a log is cut at random, so that the model would learn from what follows its test rows."""
    headers = [h for h in sample.headers if not _OTHER_DATES.search(fold(h)) and sample.values(h).n_unique() > 1]
    if len(dates := list(filter(sample.holds_dates, headers))) > 1:
        raise InputError(
            f"{table.name} has {len(dates)} columns that could be the time: {' and '.join(map(repr, dates))}. "
            f"Choose one with {flag_for(TIME)}, or give it {NONE}."
        )
    return next(iter(dates), None)
