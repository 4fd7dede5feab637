"""A shop's table of items or of customers: its rows, and what kind of value each column holds."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl

from distrec.data.reading.amounts import AmountReader
from distrec.data.reading.columns import LogSettings, column_like_logs, find_column, missing_column
from distrec.data.reading.formats.headers import Layout, fold
from distrec.data.reading.formats.table import Column, Table
from distrec.data.reading.id_values import clean_ids
from distrec.data.reading.item_lists import ItemLists
from distrec.data.reading.log import Source
from distrec.data.reading.times import are_dates, choose_reader
from distrec.data.schema import ITEM, USER
from distrec.runtime.errors import InputError

Kind = Literal["category", "tags", "number", "text", "vector", "id", "constant"]
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # scripts whose words have no spaces between them
_TITLES = {ITEM: "catalog", USER: "user table"}
_SAMPLE, _FEW = 20_000, 16
_NAMES_AN_ID = re.compile(r"(?i:(^|[\W_])(id|code|no|nr|number|key|sku|ean|upc|gtin|isbn|asin))$|[a-z](Id|ID)$")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_BARE_VECTOR = rf"^'?{_NUMBER}(?:(?:\s*[,;|]\s*|\s+){_NUMBER})+$"
_BLANKS = ["", "na", "n/a", "nan", "null", "none", "-"]


@dataclass(frozen=True)
class ItemTable:
    rows: pl.DataFrame  # ITEM as text, and each other column in the type that its kind has
    kinds: dict[str, Kind]
    notes: list[str]


class _BareVectors(ItemLists):
    """Numbers with no brackets around them."""

    def split(self, text: pl.Series, column: Column) -> pl.Series:
        return text.str.extract_all(r"[^\s,;|']+")


def open_items(given: Any, log: LogSettings, scratch: Path, key: str = ITEM) -> Source:
    """A path or a frame."""
    return Source.open(given, log.expected_names([key]), Layout(every_key=True), log.encoding, scratch)


def read_items(source: Source, log: LogSettings, known: dict[str, Kind] | None = None, key: str = ITEM) -> ItemTable:
    """A column's kind is worked out, unless it is `known` from a setting or an earlier table. `key` may be USER."""
    chunks = [chunk for table in source.tables if table.headers for chunk in _chunks(table, log, key)]
    where, notes, title = source.tables[0].name, list(source.notes), _TITLES[key]
    if not chunks:
        raise InputError(f"{where} has no rows. Give a table with a row for each {key}, or leave out --{key}s.")
    try:
        rows = pl.concat(chunks, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The files beside {where} give one column different types: {error}") from None
    if blank := rows[key].null_count():
        notes.append(f"{blank:,} rows of the {title} have no {key} id, and are left out.")
    if re.fullmatch(r"(?i)(grand )?totals?:?|sum", rows[key][-1] or "") and len(rows) > 1:
        notes.append(f"The {title}'s last row, {rows[key][-1]!r}, is taken for a spreadsheet's total, and left out.")
        rows = rows.head(-1)
    rows = _one_row_each(rows.drop_nulls(key), key, notes)
    columns, kinds, by_name = [rows[key]], {}, {fold(name): kind for name, kind in (known or {}).items()}
    for values in rows.drop(key).iter_columns():
        column = Column(source.tables[0], values.name)
        typed, kinds[values.name] = _typed(values, column, by_name.get(fold(values.name)), notes)
        columns.append(typed.alias(values.name))
        if kinds[values.name] == "number" and (lost := typed.null_count() - _filled(values).null_count()):
            notes.append(f"{lost:,} values of the {title}'s {values.name!r} are not numbers, and count as missing.")
    return ItemTable(pl.DataFrame(columns), kinds, notes)


def _chunks(table: Table, log: LogSettings, key: str) -> list[pl.DataFrame]:
    # Here a column named item may well hold names, so the log's own name for ids comes first.
    in_log = log.column_for(key)
    id_header = (in_log and find_column(table, in_log)) or column_like_logs(table, key, log)
    if not (id_header := id_header or find_column(table, "id")):
        name = in_log or key
        raise missing_column(table, name, f"Give it a header in which the column of {key} ids is named {name}.")
    named = [header for header in table.headers if header != id_header and header.strip()]
    others = [header for header in named if not any(each.startswith(f"{header}.") for each in named)]
    for header in others:
        find_column(table, header)  # which refuses a repeated header
        table.allow_mixed_types(header) if not table.dtype_of(header).is_nested() else None
    names = {header: header.strip() for header in others}
    spare = next(name for name in (f"{key}_name{end}" for end in ("", "_2", "_3")) if name not in names.values())
    names = {header: spare if name == key else name for header, name in names.items()}
    return [
        chunk.select(others)
        .rename(names)
        .with_columns(clean_ids(chunk[id_header], Column(table, id_header)).cast(pl.String).alias(key))
        if others
        else clean_ids(chunk[id_header], Column(table, id_header)).cast(pl.String).to_frame(key)
        for chunk in table.chunks([id_header, *others])
    ]


def _one_row_each(rows: pl.DataFrame, key: str, notes: list[str]) -> pl.DataFrame:
    """A log can be its own catalog. Its columns of events, which differ in most of an item's rows, are left out."""
    repeated, title = rows.filter(pl.col(key).is_duplicated()), _TITLES[key]
    if repeated.is_empty():
        return rows
    count, firsts = repeated[key].n_unique(), rows.unique(key, keep="first", maintain_order=True)
    notes.append(f"{count:,} {key}s have several rows in the {title}, such as {repeated[key][0]!r}. The first is read.")
    differing = repeated.group_by(key).agg(pl.exclude(key).n_unique() > 1).drop(key)
    if of_events := [each.name for each in differing if each.sum() > len(firsts) / 2]:
        notes.append(f"The {title}'s {', '.join(of_events)} differ within most {key}s' rows, and are left out.")
    return firsts.drop(of_events)


def _filled(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return values.fill_nan(None)
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return values
    text = values.cast(pl.String).str.replace_all(r"\p{Zs}", " ").str.strip_chars()  # no-break spaces too
    return text.set(text.str.to_lowercase().is_in(_BLANKS).fill_null(False), None)


def _typed(values: pl.Series, column: Column, known: Kind | None, notes: list[str]) -> tuple[pl.Series, Kind]:
    values = _filled(values)
    sample = values.drop_nulls().gather_every(1 + values.count() // _SAMPLE)
    if values.dtype == pl.String and known in (None, "number") and len(sample) and are_dates(sample):
        try:
            return _typed(choose_reader(iter([(column, values)]), None).read(values, column), column, known, notes)
        except InputError:
            notes.append(f"The column {values.name!r} seems to hold dates, but not plainly. Write them as 2025-03-31.")
    if values.dtype == pl.String and known in (None, "tags", "vector") and (lists := _lists_in(sample, known)):
        return _typed(lists.split(values, column), column, known, notes)
    if isinstance(values.dtype, pl.List | pl.Array):
        if known in ("category", "number", "text"):
            raise InputError(f"{column} holds lists, but is to be read as a {known}. Give each item one value.")
        return _of_lists(values.cast(pl.List(values.dtype.inner)), column, known)
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object):
        return values.clear(len(values)).is_null().clear(len(values)), "constant"
    is_named_as_id = bool(_NAMES_AN_ID.search(column.header.strip()))
    if values.dtype == pl.String and known in (None, "number"):
        reader = AmountReader.find(sample := sample.str.normalize("NFKC"))  # such as full-width digits
        is_code = is_named_as_id or sample.str.contains(r"^0[0-9]|^[0-9]{12,}$").any()
        if known or (len(sample) and not is_code and reader.attempt(sample)[0].count() >= 0.9 * len(sample)):
            return _typed(reader.attempt(values.str.normalize("NFKC"))[0], column, known, notes)
    if values.dtype == pl.String and known in (None, "category", "constant") and len(sample):
        lower = values.str.to_lowercase()
        if lower.is_in(["true", "false"]).all():
            return lower == "true", "category"
    if known == "vector" and len(sample):
        raise InputError(f"{column} holds no vectors. Write each as a list, such as [0.1, 0.2].")
    if known and known != "constant":
        return values, known
    distinct = values.drop_nulls().n_unique()
    is_unique = distinct > 0.9 * values.count()
    if distinct + values.has_nulls() <= 1:
        return values, "constant"
    if values.dtype == pl.String:
        breaks = sample.str.count_matches(rf"\s+|[{UNSPACED}]").to_numpy()
        are_shared_titles = distinct > max(values.count() / 10, _FEW) and breaks.mean() >= 2  # as of a shirt's sizes
        if are_shared_titles or (distinct > values.count() / 2 and (breaks > 0).mean() > 0.3):
            return values, "text"
        return values, "id" if is_unique else "category"
    if values.dtype == pl.Boolean or is_named_as_id:
        return values, "id" if is_unique and distinct > 2 else "category"
    return values, "id" if is_unique and _count_up(values) else "number"


def _count_up(values: pl.Series) -> bool:
    """As row numbers do."""
    if not values.dtype.is_numeric() or values.count() < 20:
        return False
    steps = values.drop_nulls().cast(pl.Float64).sort().diff().drop_nulls()
    return (steps == 1).sum() > 0.9 * len(steps)


def _lists_in(sample: pl.Series, known: Kind | None) -> ItemLists | None:
    if not len(sample):
        return None
    if sample.str.contains(r"(?s)^\[.*\]$|^\{[^:]*\}$").all():
        return ItemLists()
    if known != "tags" and sample.str.contains(_BARE_VECTOR).all():
        sizes = sample.str.count_matches(_NUMBER)
        have_fractions = (sample.str.count_matches(r"\.\d") > 1).sum() > 0.9 * len(sample)  # 1,234.5 is one number
        if known or (have_fractions and sizes[0] > 2) or (sizes.n_unique() == 1 and sizes[0] >= _FEW):
            return _BareVectors()
    for separator in "|;,":
        pieces = sample.str.split(separator).explode().str.strip_chars()
        are_tags = len(pieces) > 1.2 * len(sample) and pieces.n_unique() < min(len(pieces) / 5, 1.5 * sample.n_unique())
        if are_tags and not sample.str.contains(r"^\D{0,4}[0-9][0-9.,\s]*\D{0,4}$").all():
            return ItemLists(separator)
    return (
        ItemLists(next((each for each in "|;," if sample.str.contains(each, literal=True).any()), "|"))
        if known
        else None
    )


def _of_lists(lists: pl.Series, column: Column, known: Kind | None) -> tuple[pl.Series, Kind]:
    assert isinstance(lists.dtype, pl.List)
    if lists.dtype.inner.is_nested():
        return lists.is_null().clear(len(lists)), "constant"
    sample = lists.drop_nulls().head(1000).explode().drop_nulls().cast(pl.Float64, strict=False)
    sizes = lists.list.len().drop_nulls().unique().replace(0, None).drop_nulls().to_list()
    are_even, are_long = len(sizes) == 1, max(sizes, default=0) >= _FEW
    looks_like_vectors = (are_even and are_long) or ((are_even or are_long) and (sample != sample.floor()).any())
    if known != "vector" and (known or not len(sample) or sample.has_nulls() or not looks_like_vectors):
        return lists.cast(pl.List(pl.String)).list.drop_nulls(), "tags"
    vectors = lists.cast(pl.List(pl.Float32), strict=False)
    vectors = pl.select(pl.when(vectors.list.len() > 0).then(vectors)).to_series()
    if len(lengths := vectors.list.len().drop_nulls().unique().sort()) > 1:
        raise InputError(f"{column} holds vectors of {lengths[0]} and of {lengths[-1]} numbers. Give them one length.")
    if not vectors.drop_nulls().explode().is_finite().fill_null(False).all():
        raise InputError(f"{column} holds a vector with a missing or infinite number. Fix it, or leave it empty.")
    return vectors, "vector"
