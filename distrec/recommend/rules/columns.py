"""What rules read of the catalog's columns. `flag` names the rule in an error."""

import re

import numpy as np
import polars as pl

from distrec.data.ragged import Floats, Ints, Mask, Ragged
from distrec.data.reading.formats.headers import fold
from distrec.recommend.rules.comparisons import WHERE, with_comparisons
from distrec.runtime.errors import InputError, did_you_mean

_LONGEST_EXPRESSION = 10_000
_QUOTED = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`""")
_DAY = re.compile(r"(?i)(?:\b(?:date|timestamp)\s*)?('\d{4}-\d\d-\d\d')")
_TRUTH_AS_TEXT = re.compile(r"(?!'(?:true|false)')(?i:'(?:true|false|yes|no|[tfyn01])')")
# A subquery can read files, and the functions can make text of any length.
_BARRED = re.compile(r"(?i)\b(select|table|values)\b|\b(read_\w+|repeat|lpad|rpad|replace)\s*\(|--|/\*|;|\$\$|\\")


def where_mask(table: pl.DataFrame, condition: str, flag: str = WHERE) -> Mask:
    """A row for which the condition is null does not meet it."""
    if (result := _evaluated(table, condition, flag)).dtype != pl.Boolean:
        raise InputError(f'{flag} {condition[:200]!r} is not a condition. Write one such as "price < 100".')
    return np.broadcast_to(result.fill_null(False).to_numpy(), len(table))


def values_of(table: pl.DataFrame, sql: str) -> Floats:
    """Zero for a row that has none, or an infinite one."""
    amounts = table.with_columns(pl.selectors.numeric().cast(pl.Float64))  # integers would wrap, or lose fractions
    if not (result := _evaluated(amounts, sql, "--value")).dtype.is_numeric():
        raise InputError(f'--value {sql[:200]!r} is not a number. Write one such as "price - cost".')
    values = np.nan_to_num(result.cast(pl.Float32).to_numpy(), posinf=0, neginf=0)
    if not (values > 0).any():
        raise InputError(f"--value {sql[:200]!r} is above zero for no item. Check it against the catalog.")
    return np.broadcast_to(values, len(table))


def _evaluated(table: pl.DataFrame, given: str, flag: str) -> pl.Series:
    """With an entry for each row, or one for all. No other place runs a user's SQL."""
    if len(given) > _LONGEST_EXPRESSION:
        raise InputError(f"{flag} is longer than {_LONGEST_EXPRESSION:,} characters. Put long lists of ids in --allow.")
    if barred := _BARRED.search(_QUOTED.sub("''", given)):
        raise InputError(f"{flag} cannot hold {barred[0]!r}. Write one expression on the catalog's own columns.")

    def column(name: str) -> pl.Series:
        return _column(table, name, flag, " Put text in single quotes.")

    try:
        pl.sql_expr(given)  # so that a fault of syntax is told in the user's own words
        sql, compared = with_comparisons(given, column, flag)
        expression, made = pl.sql_expr(sql), {each.name: each for each in compared}
        if expression.meta.ne(expression.meta.undo_aliases()):  # SQL takes a stray last word for a name
            raise InputError(f"{flag} {given[:200]!r} ends in a stray word. Is an operator, such as AND, missing?")
        names = made | {name: column(name) for name in expression.meta.root_names() if name not in made}
        flags = [name for name, values in names.items() if values.dtype == pl.Boolean and name not in made]
        if flags and (word := _TRUTH_AS_TEXT.search(sql)):  # which SQL would find equal to no flag
            raise InputError(f"{flag} compares {flags[0]!r} with the text {word[0]}. Write TRUE or FALSE, unquoted.")
        if any(values.dtype.is_temporal() for values in names.values()):  # which Polars will not compare with text
            expression = pl.sql_expr(_DAY.sub(r"DATE \1", sql))
        result = table.with_columns(values.alias(name) for name, values in names.items()).select(expression)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{flag} {given[:200]!r} cannot be applied: {cause}") from None
    if result.width != 1 or len(result) not in (1, len(table)):
        raise InputError(f"{flag} {given[:200]!r} does not give one result for each item.")
    return result.to_series()


def groups_of(table: pl.DataFrame, name: str) -> Ints:
    """A number for each item's value, or -1 where it has none."""
    if (values := _column(table, name, "--max-per")).dtype.is_nested():
        raise InputError(f"--max-per cannot count by {name!r}, which holds several values an item. Choose another.")
    return _numbered(values)


def tags_of(table: pl.DataFrame, name: str) -> Ragged:
    """A number for each of an item's values, of which it may have several or none."""
    if (values := _column(table, name, "--new-in")).dtype == pl.List(pl.String):
        lengths = values.list.len().fill_null(0)
        tags = Ragged.from_lengths(_numbered(values.filter(lengths > 0).explode()), lengths.to_numpy())
    elif values.dtype.is_nested():
        raise InputError(f"--new-in cannot go by {name!r}, which holds vectors. Choose another.")
    else:
        tags = Ragged(_numbered(values), np.arange(len(values) + 1))
    if not len((tags := tags.keep(tags.values >= 0)).values):
        raise InputError(f"--new-in names {name!r}, which is empty for every item. Choose another.")
    return tags


def standing_by(table: pl.DataFrame, name: str) -> Floats:
    """From 0 for the items with the lowest value, or none, to 1 for those with the highest, by rank."""
    values = _column(table, name, "--boost")
    if not (values.dtype.is_numeric() or values.dtype.is_temporal() or values.dtype == pl.Boolean):
        raise InputError(f"--boost needs a column of numbers, dates or true and false, and {name!r} is not one.")
    ranks = values.rank().to_numpy()
    lowest, highest = (float(each(ranks)) if values.count() else 0 for each in (np.nanmin, np.nanmax))
    return np.nan_to_num((ranks - lowest) / max(highest - lowest, 1e-9)).astype(np.float32)


def _numbered(values: pl.Series) -> Ints:
    return values.rank("dense").cast(pl.Int64).fill_null(-1).to_numpy()


def _column(table: pl.DataFrame, name: str, flag: str, hint: str = "") -> pl.Series:
    found = [name] if name in table else [each for each in table.columns if fold(each) == fold(name)]
    if len(found) != 1:
        columns, hint = ", ".join(table.columns[:40]), did_you_mean(name, table.columns) or hint
        raise InputError(f"{flag} names {name[:80]!r}, but the catalog's columns are {columns}.{hint}")
    return table[found[0]]
