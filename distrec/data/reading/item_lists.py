"""Item columns with a list in each row: a list type, `["a", "b"]` or `(1, 2)` as text, or `a|b`."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from distrec.data.reading.columns import LIST_NAMES, NONE
from distrec.data.reading.formats.delimited import unquote
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.table import Column, shortened
from distrec.runtime.errors import InputError

_ROWS_CHECKED, _FEWEST = 10_000, 20
_USUAL_SEPARATORS = ",;|\t"
_IN_BRACKETS = r"(?s)^\s*(?:\[(.*)\]|\{(.*)\}|\((.*)\))\s*$"  # as JSON, Python and Postgres write a list
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NUMPY_SCALAR = rf"\bnp\.\w+\(({_QUOTED}|[^()]*)\)"  # as NumPy 2 prints a list's elements
_NUMPY_NUMBERS = r"^\s*(?:-?(?:\d+(?:\.\d*(?:e[-+]\d+)?)?|nan|inf)(?:\s+|$))+$"  # an array is printed with no commas
_OBJECTS = r'^\s*[\[({]\s*(?:[\[({]|[\w.]+\(|(?:""\s*:|\d+:\s))'  # as in [{...}], [Decimal('1')] and {"a": 1}
_CUT_SHORT = r"(?:^|[\s,\[])(?:\.\.\.|\u2026)[\s,\]]"  # as a long list is printed


@dataclass(frozen=True)
class ItemLists:
    """How text is split into items. With no separator, it is in brackets."""

    separator: str | None = None

    @classmethod
    def find(cls, sample: pl.Series, column: Column, separator: str | None) -> "ItemLists | None":
        """Only a plural header such as `items` lets an id be split at a separator that the user did not give."""
        if sample.dtype != pl.String or separator == NONE:
            return None
        text = sample.filter(sample.str.strip_chars() != "")
        is_plural = fold(column.header) in map(fold, LIST_NAMES)
        is_in_brackets = len(text) and text.head(1000).str.contains(_IN_BRACKETS).all()
        if is_in_brackets and (separator or is_plural or _look_like_lists(text)):
            return cls()._checked(text, column)
        if separator:
            return cls("\t" if separator in ("\\t", "tab") else separator)
        if not is_plural:
            return None
        signs = [sign for sign in _USUAL_SEPARATORS if text.str.contains(sign, literal=True).any()]
        if len(signs) == 1:
            return cls(signs[0])._checked(text, column)
        if len(unclear := text.filter(text.str.strip_chars().str.contains_any(signs or [" "]))):
            raise column.refusal(
                unclear, "may be a list of items. Say what stands between items, as in --set log.item_separator='|'."
            )
        return None

    def _checked(self, text: pl.Series, column: Column) -> "ItemLists":
        """Refuse a split that cuts through a pair of brackets, or that gives objects where ids should be."""
        text = text.head(_ROWS_CHECKED)
        is_parted = self.split(text, column).list.eval(~_is_balanced(pl.element())).list.any()
        is_wrong = is_parted & pl.select(_is_balanced(pl.lit(text))).to_series()
        holds_objects = text.str.replace_all(f"{_NUMPY_SCALAR}|{_QUOTED}", '""').str.contains(_OBJECTS)
        if len(wrong := text.filter(is_wrong | (holds_objects & (holds_objects.sum() * 2 > len(text))))):
            raise column.refusal(
                wrong,
                "is not a plain list of ids. Write it as [1, 2] or 1|2, or say what stands between items, as in "
                "--set log.item_separator='|'. In JSON Lines or Parquet, --item-col can name a field of objects.",
            )
        return self

    @property
    def description(self) -> str:
        return f"split at {self.separator!r}" if self.separator else "in brackets"

    def split(self, text: pl.Series, column: Column) -> pl.Series:
        if self.separator:
            return text.to_frame().select(self._separated(pl.first(), self.separator)).to_series()
        is_list = text.str.contains(_IN_BRACKETS) | (text.str.strip_chars() == "")
        if len(others := text.filter(~is_list)):
            raise column.refusal(others, "is not a list in brackets, as the first rows are. Fix that row.")
        cut = text.filter(text.str.contains(_CUT_SHORT))
        if len(cut := cut.filter(cut.str.replace_all(_QUOTED, "").str.contains(_CUT_SHORT))):
            raise column.refusal(cut, "was shortened when it was printed. Export whole lists, as JSON or Parquet.")
        inside = pl.lit(text).str.replace(_IN_BRACKETS, "${1}${2}${3}").str.replace_all(_NUMPY_SCALAR, "${1}")
        with_commas = (inside + " ").str.replace_all(r"\.?\s", ",")  # a whole float is printed as 1.
        inside = pl.when(inside.str.contains(_NUMPY_NUMBERS)).then(with_commas).otherwise(inside)
        pieces = inside.str.extract_all(rf"{_QUOTED}|[^,\s](?:[^,]*[^,\s])?")
        return pl.select(pieces.list.eval(_literal(pl.element()))).to_series()

    @staticmethod
    def _separated(text: pl.Expr, separator: str) -> pl.Expr:
        if len(separator) > 1:
            pieces = text.str.split(separator)
        else:
            pieces = text.str.extract_all(rf' *"(?:[^"]|"")*"|[^\x{{{ord(separator):x}}}]+')
        return pieces.list.eval(unquote(pl.element().str.strip_chars()))


def refuse_unsplit_lists(items: pl.Series) -> None:
    """Of distinct ids. Lists differ in length, and combine fewer things than there are lists. Names seldom do both."""
    items = items.gather_every(1 + len(items) // (2 * _ROWS_CHECKED))
    for sign in _USUAL_SEPARATORS + " ":
        if items.str.contains(sign, literal=True).sum() * 2 <= len(items):
            continue
        pieces = items.str.split(sign)
        lengths, distinct = pieces.list.len(), pieces.explode(empty_as_null=True).str.strip_chars().n_unique()
        are_ids = sign != " " or items.str.contains(r"^(?:\S*\d\S* ?)+$").all()
        if are_ids and len(items) > max(distinct, _FEWEST) and lengths.n_unique() > 2:
            raise InputError(
                f"The item {shortened(items.filter(lengths > 1)[0])!r} looks like a list of them. If it is, add "
                f"--set log.item_separator={'tab' if sign == chr(9) else repr(sign)}, and otherwise give that {NONE}."
            )


def refuse_padding(lists: pl.Series, column: Column, but: Collection[str]) -> None:
    """Of lists that were filled up to one length, as for a network."""
    if len(lists := lists.drop_nulls()) < _FEWEST or lists.list.len().n_unique() > 1:
        return
    for filler in sorted({"0", "-1"} - set(but)):
        is_filler = lists.list.eval(pl.element().cast(pl.String, strict=False) == filler)
        is_at_an_end = is_filler.list.eval(pl.element().rle_id().max() <= 1).list.first()
        if is_at_an_end.all() and (is_filler.list.sum() > 1).sum() * 10 > len(lists):
            raise InputError(
                f"{column} holds lists that are padded with {filler}. Add --set log.missing={filler} or, if that is "
                "an item, name it in log.real_ids."
            )


def _look_like_lists(text: pl.Series) -> bool:
    """For text in brackets. An id of several parts would always have as many."""
    return text.str.contains(r"""^\[(?:["']|\d+,|np\.)""").any() or text.str.count_matches(r",|\d\s+\d").n_unique() > 1


def _is_balanced(text: pl.Expr) -> pl.Expr:
    return text.str.count_matches(r"[\[({]") == text.str.count_matches(r"[\])}]")


def _literal(written: pl.Expr) -> pl.Expr:
    inside = written.str.extract(r"""(?s)^["'](.*)["']$""").map_batches(_unescaped, pl.String, is_elementwise=True)
    return pl.when(~written.is_in(["null", "NULL", "None", "nan"])).then(inside.fill_null(written))


def _unescaped(text: pl.Series) -> pl.Series:
    def character(escape: re.Match[str]) -> str:
        return json.loads(f'"{escape[0]}"').encode(errors="backslashreplace").decode() if escape[1] else escape[2]

    escape = re.compile(r"((?:\\u[0-9a-fA-F]{4})+|\\[bfnrt])|\\(.)")
    escaped = text.filter(text.str.contains("\\", literal=True)).unique()
    return text.replace({value: escape.sub(character, value) for value in escaped}) if len(escaped) else text
