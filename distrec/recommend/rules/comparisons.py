"""`=`, `<>` and `IN` as a merchandiser means them. As SQL has them, `<> 'TRUE'` and `<> 'nuts'` let items through."""

import re
from collections.abc import Callable
from difflib import get_close_matches

import polars as pl

from distrec.data.reading.stock import truth_of
from distrec.data.schema import ITEM
from distrec.runtime.errors import InputError

_TEXT = r"'(?:[^']|'')*'"
_NAME = r"""(?:"(?:[^"]|"")*"|`[^`]*`|[^\W\d]\w*)"""
_VALUE = rf"(?:{_TEXT}|-?\d+(?:\.\d+)?|true\b|false\b)"
_SIGN = r"(?:<>|!=|==?)"
# Only a whole condition, and so no part of a sum. Quoted text is matched in order to pass over it.
_COMPARISON = re.compile(
    rf"""(?ix) (?P<before> (?: ^ | \( | \b(?:and|or|not|when)\b ) (?:\s|\(|\bnot\b)* ) (?:
        (?P<name>{_NAME}) \s* (?: (?P<sign>{_SIGN}) \s* (?P<value>{_VALUE})
                                | (?P<not>\bnot\s+)? \bin \s* \( \s* (?P<values>{_VALUE}(?:\s*,\s*{_VALUE})*) \s* \) )
        | (?P<first>{_VALUE}) \s* (?P<other_sign>{_SIGN}) \s* (?P<second>{_NAME})
    ) (?= \s* (?: $ | \) | \b(?:and|or|then)\b ) ) | {_TEXT} | "[^"]*" | `[^`]*` """
)
_BETWEEN_TAGS, _AROUND_A_TAG = r"[^|;,]+", " []{}\"'"
_LIKENESS = 0.75
WHERE = "--where"


def with_comparisons(where: str, column: Callable[[str], pl.Series], flag: str) -> tuple[str, list[pl.Series]]:
    """The condition, in which each comparison of text, tags or a flag has become a new column; and those columns."""
    made = list[pl.Series]()

    def replaced(found: re.Match[str]) -> str:
        if not (name := found["name"] or found["second"]) or name.lower() in ("true", "false", "null"):
            return found[0]
        values = column(name[1:-1].replace('""', '"') if name[0] in '"`' else name)
        if values.dtype.is_numeric() or values.dtype.is_temporal():
            return found[0]
        written = re.findall(_VALUE, found["value"] or found["values"] or found["first"], re.IGNORECASE)
        wanted = pl.Series([each[1:-1].replace("''", "'") if each[0] == "'" else each for each in written])
        is_negated = bool(found["not"]) or (found["sign"] or found["other_sign"]) in ("<>", "!=")
        # A slip in what `--where` keeps shows at once, in short lists. Any other would pass unseen.
        has = _has(values, wanted, flag, is_strict=flag != WHERE or is_negated or "not" in found["before"].lower())
        made.append((~has if is_negated else has).alias(f"comparison {len(made)} of {values.name}".replace('"', "")))
        return f'{found["before"]} "{made[-1].name}"'

    return _COMPARISON.sub(replaced, where), made


def _has(values: pl.Series, wanted: pl.Series, flag: str, is_strict: bool) -> pl.Series:
    """Null where the item has no value."""
    if values.name == ITEM:
        return values.is_in(wanted.implode())
    if values.dtype == pl.Boolean:
        if (flags := truth_of(wanted)).has_nulls():
            raise InputError(f"{flag} compares {values.name!r} with {wanted[0]!r}, but it holds true and false.")
        return values.is_in(flags.implode())
    if not isinstance(values.dtype, pl.List):  # a few of its rows may hold several, as in `milk|nuts`
        text = pl.lit(values).cast(pl.String)
        values = pl.select(pl.concat_list(text, text.str.extract_all(_BETWEEN_TAGS)).alias(values.name)).to_series()
    tags = values.list.eval(_plain(pl.element().cast(pl.String)))
    wanted, known = pl.select(_plain(pl.lit(wanted))).to_series(), tags.explode().drop_nulls().unique()
    if len(known) and not (flags := truth_of(known)).has_nulls():  # such as Y and N
        wanted = pl.concat([wanted, known.filter(flags.is_in(truth_of(wanted).drop_nulls().implode()))])
    elif is_strict:
        for absent in wanted.filter(~wanted.is_in(known.implode())).head(100):
            _refuse_a_slip(absent, known, values.name, flag)
    return tags.list.eval(pl.element().is_in(wanted.implode())).list.any()


def _plain(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars(_AROUND_A_TAG).str.to_lowercase()


def _refuse_a_slip(absent: str, known: pl.Series, name: str, flag: str) -> None:
    """A value that no item has may be meant, as `recalled` is on a good day. One a letter or two from theirs is not."""
    is_alike = (known.str.len_chars().cast(pl.Int64) - len(absent)).abs() <= 1
    is_alike &= known.str.replace_all(r"\D", "") == re.sub(r"\D", "", absent)
    if close := get_close_matches(absent, known.filter(is_alike).sort().head(10_000), 1, _LIKENESS):
        raise InputError(f"{flag} names {absent!r}, which no item's {name} is. Did you mean {close[0]!r}?")
