"""What rules read of the catalog's columns."""

import re

import numpy as np
import polars as pl

from distrec.data.ragged import Floats, Ints, Mask
from distrec.data.reading.formats.headers import fold
from distrec.recommend.rules.comparisons import with_comparisons
from distrec.runtime.errors import InputError, did_you_mean

_LONGEST_EXPRESSION = 10_000
_QUOTED = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`""")
_DAY = re.compile(r"(?i)(?:\b(?:date|timestamp)\s*)?('\d{4}-\d\d-\d\d')")
_TRUTH_AS_TEXT = re.compile(r"(?!'(?:true|false)')(?i:'(?:true|false|yes|no|[tfyn01])')")
# A subquery can read files, and the functions can make text of any length.
_BARRED = re.compile(r"(?i)\b(select|table|values)\b|\b(read_\w+|repeat|lpad|rpad|replace)\s*\(|--|/\*|;|\$\$|\\")


def where_mask(table: pl.DataFrame, where: str) -> Mask:
    """A row for which the condition is null does not meet it."""
    if len(where) > _LONGEST_EXPRESSION:
        raise InputError(
            f"--where is longer than {_LONGEST_EXPRESSION:,} characters. Put long lists of ids in --allow."
        )
    if barred := _BARRED.search(_QUOTED.sub("''", where)):
        raise InputError(f"--where cannot hold {barred[0]!r}. Write one condition on the catalog's own columns.")
    try:
        pl.sql_expr(where)  # so that a fault of syntax is told in the user's own words
        sql, compared = with_comparisons(where, lambda name: _column(table, name, "--where"))
        expression, made = pl.sql_expr(sql), {each.name: each for each in compared}
        if expression.meta.ne(expression.meta.undo_aliases()):  # SQL takes a stray last word for a name
            raise InputError(f"--where {where[:200]!r} ends in a stray word. Is an AND or an OR missing before it?")
        names = made | {
            name: _column(table, name, "--where") for name in expression.meta.root_names() if name not in made
        }
        flags = [name for name, values in names.items() if values.dtype == pl.Boolean and name not in made]
        if flags and (word := _TRUTH_AS_TEXT.search(sql)):  # which SQL would find equal to no flag
            raise InputError(f"--where compares {flags[0]!r} with the text {word[0]}. Write TRUE or FALSE, unquoted.")
        if any(values.dtype.is_temporal() for values in names.values()):  # which Polars will not compare with text
            expression = pl.sql_expr(_DAY.sub(r"DATE \1", sql))
        result = table.with_columns(values.alias(name) for name, values in names.items()).select(expression)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"--where {where[:200]!r} cannot be applied: {cause}") from None
    if result.dtypes != [pl.Boolean] or len(result) not in (1, len(table)):
        raise InputError(f'--where {where[:200]!r} is not a condition. Write one such as "price < 100".')
    return np.broadcast_to(result.to_series().fill_null(False).to_numpy(), len(table))


def groups_of(table: pl.DataFrame, name: str) -> Ints:
    """A number for each item's value, or -1 where it has none."""
    if (values := _column(table, name, "--max-per")).dtype.is_nested():
        raise InputError(f"--max-per cannot count by {name!r}, which holds several values an item. Choose another.")
    return values.rank("dense").cast(pl.Int64).fill_null(-1).to_numpy()


def standing_by(table: pl.DataFrame, name: str) -> Floats:
    """From 0 for the items with the lowest value, or none, to 1 for those with the highest, by rank."""
    values = _column(table, name, "--boost")
    if not (values.dtype.is_numeric() or values.dtype.is_temporal() or values.dtype == pl.Boolean):
        raise InputError(f"--boost needs a column of numbers, dates or true and false, and {name!r} is not one.")
    ranks = values.rank().to_numpy()
    lowest, highest = (float(each(ranks)) if values.count() else 0 for each in (np.nanmin, np.nanmax))
    return np.nan_to_num((ranks - lowest) / max(highest - lowest, 1e-9)).astype(np.float32)


def _column(table: pl.DataFrame, name: str, rule: str) -> pl.Series:
    found = [name] if name in table else [each for each in table.columns if fold(each) == fold(name)]
    if len(found) != 1:
        hint = did_you_mean(name, table.columns) or " Put text in single quotes." * (rule == "--where")
        raise InputError(
            f"{rule} names {name[:80]!r}, but the catalog's columns are {', '.join(table.columns[:40])}.{hint}"
        )
    return table[found[0]]
