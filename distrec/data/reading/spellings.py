"""Twins: ids that differ only in spaces, case, leading zeros or a float's `.0`, as when two programs wrote them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import polars as pl

from distrec.data.ragged import Mask
from distrec.data.reading.formats.table import shortened
from distrec.runtime.errors import InputError

_FLOAT = r"^(-?[0-9]+)[.,]0+$"
_DIGITS = r"^[0-9]+$"
_CASELESS = r"(?i)^(?:[^@\s]+@[^@\s]+|[0-9a-f-]{24,})$"  # an address, a UUID or a digest
# Fewer twins are chance. Short random codes often differ only in case.
FEWEST_TWINS, _TWIN_SHARE, _CASE_TWIN_SHARE = 5, 0.001, 0.01
_KEEP_APART = "Write each id one way or, if they are different ids, add --set log.exact_ids=true."


@dataclass(frozen=True)
class Spelling:
    """The one way in which some ids are written."""

    trimmed: bool = False  # with no surrounding spaces, and accents composed
    whole: bool = False  # 501, not 501.0
    width: int = 0  # to which numbers are padded with zeros
    lower: bool = False

    @classmethod
    def of(cls, known: pl.Series) -> Self:
        """What all of these ids keep to, so that an id that is not among them can be respelled with certainty."""
        if known.dtype != pl.String:
            return cls(trimmed=True, whole=True)
        numbers = known.filter(known.str.contains(_DIGITS))
        width = _padded_width(numbers)
        is_lower = known.str.contains(_CASELESS).all() and (known == known.str.to_lowercase()).all()
        return cls(True, True, width if (numbers.str.len_bytes() == width).all() else 0, is_lower)

    def apply(self, ids: pl.Series) -> pl.Series:
        if self.trimmed:
            ids = ids.str.strip_chars().str.normalize("NFC")
        if self.whole:
            ids = ids.str.replace(_FLOAT, "${1}")
        if self.width:
            ids = ids.str.zfill(self.width).zip_with(ids.str.contains(_DIGITS).fill_null(False), ids)
        return ids.str.to_lowercase() if self.lower else ids

    def keeps(self, id_: str) -> bool:
        """True only if `of_strangers` would leave it as it is. For one id, Polars takes a hundred times as long."""
        if id_.isdigit() and (len(id_) < self.width or (id_[0] == "0" and not self.width)):
            return False
        is_plain = id_.isascii() and id_.isprintable() and id_ == id_.strip() and not re.match(_FLOAT, id_)
        return is_plain and not (self.lower and id_ != id_.lower())

    def of_strangers(self, ids: pl.Series, are_known: Callable[[pl.Series], Mask]) -> pl.Series:
        """Of ids that were not found as written. Their leading zeros go only if many are known without them."""
        bare = _unpadded(ids := self.apply(ids))
        if self.width or len(twins := bare.filter(bare != ids).unique()) < FEWEST_TWINS:
            return ids
        return bare if are_known(twins).sum() >= max(FEWEST_TWINS, len(twins) / 2) else ids


def loose(ids: pl.Series) -> pl.Series:
    """What twins have in common."""
    if not ids.str.contains(r"^0|[^0-9A-Za-z_-]").any():  # as usual, and then several times as quick
        return ids.str.to_lowercase()
    return _unpadded(Spelling(trimmed=True, whole=True, lower=True).apply(ids))


def one_spelling(ids: pl.Series, role: str) -> tuple[Spelling, list[str]]:
    """What makes twins one among these distinct ids, where they are many, and notes on that. Refuses if uncertain."""
    floats, notes = ids.filter(ids.str.contains(_FLOAT)), []
    are_whole = len(floats) >= FEWEST_TWINS and not ids.str.contains(r"^-?[0-9]+[.,][0-9]*[1-9]").any()  # as sizes are
    if are_whole:
        notes.append(f"The {role} ids that were written as floats, such as {floats[0]!r}, are read as whole numbers.")
    if loose(ids).n_unique() == len(ids):
        return Spelling(whole=are_whole), notes

    def many_twins(ids: pl.Series, spelled: pl.Series, share: float = _TWIN_SHARE) -> pl.Series:
        twins = ids.filter(spelled.is_duplicated())
        return twins if len(twins) >= 2 * max(FEWEST_TWINS, share * len(ids)) else twins.clear()

    def settle(twins: pl.Series, is_certain: bool) -> bool:
        if len(twins) and not is_certain:
            raise InputError(f"Many {role} ids have a twin, such as {_pair(twins)}. {_KEEP_APART}")
        notes.extend(f"Many {role} ids have a twin, such as {_pair(twins)}. Each pair is one." for _ in twins[:1])
        return len(twins) > 0

    ids = Spelling(whole=are_whole).apply(ids).unique()
    trimmed = settle(many_twins(ids, Spelling(trimmed=True).apply(ids)), is_certain=True)
    ids = Spelling(trimmed, are_whole).apply(ids).unique()
    twins = many_twins(ids, _unpadded(ids))
    width = _padded_width(ids.filter(ids.str.contains(_DIGITS)))
    width *= settle(twins, width > 0)
    twins = many_twins(ids, lowered := ids.str.to_lowercase())
    is_caseless = twins.str.contains(_CASELESS).all()
    lower = settle(twins if is_caseless else many_twins(ids, lowered, _CASE_TWIN_SHARE), is_caseless)
    spelling = Spelling(trimmed, are_whole, width, lower)
    ids = spelling.apply(ids).unique()
    settle(many_twins(ids, loose(ids), _CASE_TWIN_SHARE), is_certain=False)
    if len(twins := ids.filter(loose(ids).is_duplicated())):
        notes.append(f"A few {role} ids are nearly alike, such as {_pair(twins)}. They are read as different {role}s.")
    return spelling, notes


def _unpadded(ids: pl.Series) -> pl.Series:
    return ids.str.replace(r"^0+([0-9]+)$", "${1}")


def _padded_width(numbers: pl.Series) -> int:
    """Of those with leading zeros, or 0 if they have no one width."""
    widths = numbers.filter(numbers.str.contains("^0.")).str.len_bytes()
    return widths[0] if len(widths) >= FEWEST_TWINS and widths.n_unique() == 1 else 0


def _pair(twins: pl.Series) -> str:
    forms = loose(twins := twins.sort())
    first, second = map(shortened, twins.filter(forms == forms[0]).head(2))
    spell = ascii if first.strip().lower() != second.strip().lower() else repr  # accents look alike
    return f"{spell(first)} and {spell(second)}"
