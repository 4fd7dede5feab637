"""Display names, from a table of the user's items."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from distrec.data.reading.columns import LogSettings, column_like_logs, find_column, missing_column, named_columns
from distrec.data.reading.formats.headers import Layout, fold
from distrec.data.reading.formats.table import Column, Table
from distrec.data.reading.id_values import clean_ids
from distrec.data.reading.log import Source
from distrec.data.schema import COUNT, ITEM
from distrec.data.vocabulary import Vocabulary
from distrec.runtime.errors import InputError

_NAME = "name"
_JOINT = " / "  # between the columns of one name
_MOST_JOINED = 3
_NO_WORDS = r"(?i)://|^\S*(\d{4}|\.(jpe?g|png|webp))\S*$|^(true|false|yes|no)$"  # links, codes and flags
# Best first, and spelled without the spaces, hyphens or underscores that a header may have.
_NAME_HEADERS = [
    owner + word for word in ("name", "title", "description") for owner in ("display", "item", "product", "")
]


@dataclass(frozen=True)
class ItemNames:
    by_id: dict[str, str]  # from an id's text
    notes: list[str]  # on items with no name, or with several


def read_names(source: Any, name_col: str | None, log: LogSettings, catalog: pl.Series, scratch: Path) -> ItemNames:
    """The names of the ids in `catalog`. An id with several gets its most frequent, or else its first."""
    expected = [*log.expected_names([ITEM]), *(name_col.split(",") if name_col else _NAME_HEADERS)]
    opened = Source.open(source, expected, Layout(), log.encoding, scratch)
    parts = [part for table in opened.tables if table.headers for part in _counted_names(table, log, name_col)]
    where, notes = opened.tables[0].name if len(opened.tables) == 1 else "The --items table", list(opened.notes)
    if not any(part.height for part in parts):
        raise InputError(f"{where} has no row with both an id and a name. Fill it in, or leave out --items.")
    offered, known = pl.concat(parts), Vocabulary(catalog, np.zeros(len(catalog), dtype=np.int64))
    offered = offered.with_columns(known.respelled(offered[ITEM])).group_by(ITEM, _NAME, maintain_order=True).sum()
    wanted = catalog.cast(pl.String).alias(ITEM)
    matched = offered.join(wanted.to_frame(), on=ITEM, how="semi", maintain_order="left")
    if matched.is_empty():
        raise InputError(
            f"{where} names none of the log's items: it has ids such as {offered[ITEM][0]!r}, and the log has "
            f"{wanted[0]!r}. Write the ids as the log does, or leave out --items."
        )
    chosen = matched.sort(COUNT, descending=True, maintain_order=True).unique(ITEM, keep="first")
    if len(disputed := matched[ITEM].filter(matched[ITEM].is_duplicated()).unique(maintain_order=True)):
        notes.append(
            f"The --items table has several names for {len(disputed):,} of the items, such as {disputed[0]!r}. "
            "The most frequent is shown, or else the first."
        )
    if unnamed := len(wanted) - chosen.height:
        notes.append(f"The --items table has no name for {unnamed:,} of the log's {len(wanted):,} items.")
    return ItemNames(dict(chosen.select(ITEM, _NAME).iter_rows()), notes)


def _counted_names(table: Table, log: LogSettings, name_col: str | None) -> Iterator[pl.DataFrame]:
    """ITEM, _NAME and COUNT for each chunk, so that a log that names its own items can be the table."""
    # Here a column named item may well hold names, so the log's own name for ids comes first.
    id_header = (log.item_col and find_column(table, log.item_col)) or column_like_logs(table, ITEM, log)
    if not id_header:
        name = log.item_col or ITEM
        raise missing_column(table, name, f"Give it a header in which the column of item ids is named {name}.")
    if name_col:
        headers = named_columns(table, name_col, "--set evaluate.name_col", may_be_several=True)
    else:
        headers = _name_headers(table, id_header)
    for chunk in table.chunks([id_header, *headers]):
        pieces = [_on_one_line(chunk[header], Column(table, header)) for header in headers]
        rows = pl.select(
            pl.lit(clean_ids(chunk[id_header], Column(table, id_header))).cast(pl.String).alias(ITEM),
            pl.concat_str(map(pl.lit, pieces), separator=_JOINT, ignore_nulls=True).alias(_NAME),
        )
        yield rows.drop_nulls().filter(pl.col(_NAME) != "").group_by(ITEM, _NAME, maintain_order=True).len(COUNT)


def _name_headers(table: Table, id_header: str) -> list[str]:
    others = [header for header in table.own_headers if header != id_header and fold(header)]
    plain = [header for name in _NAME_HEADERS for header in others if fold(header) == name]
    if found := plain[:1] or (others if len(others) == 1 else _most_telling(table, others)):
        return [find_column(table, header) or "" for header in found]  # which refuses a repeated header
    remedy = "Choose with --set evaluate.name_col=COLUMN, or join several with A,B." if others else "Add one."
    raise missing_column(table, _NAME, remedy)


def _most_telling(table: Table, headers: list[str]) -> list[str]:
    """The few columns of words that best tell the items apart, such as a category, a type and a size."""
    texts = [header for header in headers if table.dtype_of(header) in (pl.String, pl.Categorical, pl.Enum)]
    sample, distinct = next(iter(table.chunks(texts)), pl.DataFrame()) if texts else pl.DataFrame(), {}
    for values in (each.cast(pl.String).drop_nulls() for each in sample):
        if (values.str.contains(r"\p{L}{2}") & ~values.str.contains(_NO_WORDS)).sum() > (values != "").sum() / 2:
            distinct[values.name] = values.n_unique()
    best = sorted(distinct, key=lambda header: -distinct[header])[:_MOST_JOINED]
    return [header for header in distinct if header in best]


def _on_one_line(values: pl.Series, column: Column) -> pl.Series:
    """With no control characters, and null for a blank."""
    text = column.as_text(values.fill_nan(None) if values.dtype.is_float() else values)
    return text.str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars().replace("", None)
