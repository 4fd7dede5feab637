"""A table that says which customer is in which arm of an experiment."""

from pathlib import Path
from typing import Any

import polars as pl

from distrec.data.reading.amounts import AmountReader
from distrec.data.reading.columns import LogSettings, column_like_logs, find_column, missing_column
from distrec.data.reading.formats.headers import Layout
from distrec.data.reading.formats.table import Column
from distrec.data.reading.id_values import clean_ids
from distrec.data.reading.log import Source
from distrec.data.reading.spellings import Spelling
from distrec.data.schema import ARM, USER

SHARE = "share"


def read_arms(given: Any, settings: LogSettings, scratch: Path) -> pl.DataFrame:
    """Its distinct rows of USER, ARM and SHARE, which is the arm's planned one or null. A path or a frame."""
    source = Source.open(given, [*settings.expected_names([USER]), ARM], Layout(), settings.encoding, scratch)
    parts = [pl.DataFrame(schema={USER: pl.String, ARM: pl.String, SHARE: pl.Float64})]
    for table in (each for each in source.tables if each.headers):
        if not (user := column_like_logs(table, USER, settings)) or not (arm := find_column(table, ARM)):
            raise missing_column(table, ARM if user else USER, "A table of arms needs columns named user and arm.")
        share = find_column(table, SHARE)
        for chunk in table.chunks([user, arm, *filter(None, [share])]):
            columns = {
                role: Spelling(trimmed=True, whole=True).apply(clean_ids(chunk[each], Column(table, each)).cast(str))
                for role, each in ((USER, user), (ARM, arm))
            }
            if share:
                columns[SHARE] = AmountReader.find(chunk[share]).read(chunk[share], Column(table, share))
            parts.append(pl.DataFrame(columns).drop_nulls([USER, ARM]).unique())
            if sum(map(len, parts[1:])) > len(parts[0]):  # impressions repeat their customers
                parts = [pl.concat(parts, how="diagonal").unique()]
    return pl.concat(parts, how="diagonal").unique().sort(USER, ARM)
