"""Ratings, quantities and prices, as people and spreadsheets write them."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from distrec.data.reading.formats.table import Column

_MAGNITUDE = r"(?:[0-9][0-9.,'\s]*|[.,][0-9]+)"
_NEGATIVE = rf"^(?:[-\u2212]\s*{_MAGNITUDE}|{_MAGNITUDE}-|\({_MAGNITUDE}\))$"  # -1, 1- and (1)
_CURRENCY = r"\s*(?:[A-Z]{0,2}\p{Sc}|\b[A-Z]{3}\b)\s*"
_GROUPED = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"  # a thousand in one country, and a fraction in another
_NUMBER = {
    ".": r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3})(?:\.[0-9]*)?$",
    ",": r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]*)?$",
}


@dataclass(frozen=True)
class AmountReader:
    """The `decimal_mark` settles values such as `1,200`. With none, a point is one and a comma is unclear."""

    decimal_mark: str | None = None

    @classmethod
    def find(cls, sample: pl.Series) -> Self:
        digits = _digits(sample if sample.dtype == pl.String else pl.Series(dtype=pl.String))
        fits = {mark: digits.str.contains(pattern) for mark, pattern in _NUMBER.items()}
        shown = [mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()]
        return cls(shown[0] if len(shown) == 1 else None)

    def attempt(self, values: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The numbers, and the text of each value that is neither blank nor clearly a number. Otherwise null."""
        if values.dtype.is_numeric():
            numbers = values.cast(pl.Float64)
            return _where(numbers.is_finite(), numbers), values.clear(len(values)).cast(pl.String)
        if values.dtype != pl.String:
            return values.is_null().clear(len(values)).cast(pl.Float64), _where(values.is_not_null(), str(values.dtype))
        text = values.str.strip_chars().str.strip_prefix("'").replace("", None)  # '-1 guards against a formula
        numbers = text.cast(pl.Float64, strict=False)
        if self.decimal_mark == ",":
            numbers = _where(~text.str.contains(".", literal=True), numbers)
        if numbers.null_count() > text.null_count():
            numbers = numbers.fill_null(self._magnitudes(_digits(text)) * _signs(text))
        return _where(numbers.is_finite(), numbers), _where(numbers.is_null(), text)

    def read(self, values: pl.Series, column: Column) -> pl.Series:
        """For a filter, which cannot pass over a value. Of an unclear one, such as `-1,200`, the sign is kept."""
        numbers, unclear = self.attempt(values)
        signs = _signs(unclear) * unclear.str.contains("[1-9]")
        if len(unreadable := unclear.filter(signs.is_null()).drop_nulls()):
            raise column.refusal(
                unreadable, "is not a number. Fix it or, if it stands for no value, add it to log.missing."
            )
        return numbers.fill_null(signs)

    def _magnitudes(self, digits: pl.Series) -> pl.Series:
        point, comma = (
            _where(digits.str.contains(_NUMBER[mark]), digits.str.replace_all(other, "", literal=True))
            .str.replace(",", ".")
            .cast(pl.Float64, strict=False)
            for mark, other in (".,", ",.")
        )
        if self.decimal_mark:
            return comma.fill_null(point) if self.decimal_mark == "," else point.fill_null(comma)
        is_unclear = digits.str.contains(_GROUPED) & digits.str.contains(",")
        return _where(~is_unclear, point.fill_null(comma))


def negatives(unclear: pl.Series) -> pl.Series:
    """Minus one for a value such as `-1,200`, which is a return whatever its size. Otherwise null."""
    return _where((signs := _signs(unclear)) < 0, signs)


def _digits(text: pl.Series) -> pl.Series:
    return text.str.replace_all("[^0-9.,]", "")


def _signs(text: pl.Series) -> pl.Series:
    bare = pl.lit(text).str.replace(_CURRENCY, "")
    sign = pl.when(bare.str.contains(_NEGATIVE)).then(-1.0).when(bare.str.contains(f"^{_MAGNITUDE}$")).then(1.0)
    return pl.select(sign).to_series()


def _where(condition: pl.Series, values: pl.Series | str) -> pl.Series:
    return pl.select(pl.when(pl.lit(condition)).then(pl.lit(values))).to_series()
