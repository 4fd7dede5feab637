"""Times as naive UTC, or as integers where the log gives plain numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import polars as pl

from distrec.data.reading.formats.table import Column
from distrec.data.reading.id_values import FLOAT_LIMITS
from distrec.runtime.errors import InputError

DATETIME = pl.Datetime("us")
SAMPLE_ROWS = 1_000_000
EPOCH_SECONDS = "%s"
MILLION = 1_000_000
EPOCH = "epoch"  # seconds since 1970, or their thousandths and so on, as each number's size shows
EPOCH_YEARS = 631_152_000, 4_102_444_800  # a number between 1990 and 2100 in seconds is taken for a time
SPREADSHEET_DAYS = 32_874, 73_051  # the same years, in days since 1900
NO_YEAR = 2000  # a leap year, for dates that name none

# The commonest come first. Polars reads %S several times faster than %S%.f.
CLOCKS = [
    f"{joint}{clock}{zone}"
    for zone in ("", "Z", "%#z", " %#z", " UTC", " GMT")
    for clock in ("%H:%M:%S", "%H:%M:%S%.f", "%H:%M")
    for joint in " T"
] + ["", " %I:%M:%S %p", " %I:%M %p", ", %I:%M:%S %p", ", %H:%M:%S"]


def _formats(dates: Iterable[str]) -> list[str]:
    return [date + clock for date in dates for clock in CLOCKS]


UNAMBIGUOUS = _formats(
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y"]
)
DATE_ORDERS = {
    "day first": _formats(f"%d{sign}%m{sign}{year}" for year in ("%Y", "%y") for sign in "/.-"),
    "month first": _formats(f"%m{sign}%d{sign}{year}" for year in ("%Y", "%y") for sign in "/.-"),
    "year first": _formats(f"%y{sign}%m{sign}%d" for sign in "/.-"),
}

_TIME_OF_DAY = r"^\d\d?:\d\d"
_ADD_DATE = "Name a column of dates or numbers in --time-col, or a date and a time of day, as in --time-col date,time."
_LOST_DIGITS = (
    "has lost the digits that order events. Export the times as integers or dates, or name another column in "
    "--time-col, or none if the rows are in order."
)

Samples = Iterator[tuple[Column, pl.Series]]  # chunks of a log's times


@dataclass(frozen=True)
class TimeReader:
    """One way of reading every time in a log: as dates in these `formats`, or else as numbers times `scale`."""

    description: str
    formats: Sequence[str] = ()
    scale: int = 1
    digits: int = 0  # of a date in bare digits, whose leading zero is often lost
    prefix: str = ""  # what the formats read, but the log leaves out

    @property
    def dtype(self) -> pl.DataType:
        return DATETIME if self.formats else pl.Int64()

    def read(self, values: pl.Series, column: Column) -> pl.Series:
        values = _tidy(values, column)
        times = self.attempt(values)
        if times.null_count() > values.null_count():
            unread = values.filter(times.is_null()).drop_nulls()
            if re.match(_TIME_OF_DAY, str(unread[0])):
                raise column.refusal(unread, f"has no date. {_ADD_DATE}")
            raise column.refusal(
                unread,
                f"does not fit: the log's times are read as {self.description}. Correct it, or give the format, as in "
                "--time-format '%d/%m/%Y %H:%M' (or %s for seconds since 1970).",
            )
        return times

    def attempt(self, values: pl.Series) -> pl.Series:
        """Null where a value is not understood. Values after the first such one may be left null too."""
        if values.dtype.is_temporal():
            return _utc(values) if self.formats else values.clear(len(values)).cast(self.dtype)
        if not self.formats:
            return _numbers(values, self.scale)
        if list(self.formats) == [EPOCH_SECONDS]:
            return _numbers(values, MILLION, limit=1e11).cast(DATETIME)
        if list(self.formats) == [EPOCH]:
            return _since_1970(values)
        text = values.cast(pl.String)
        if self.digits:
            text = text.str.strip_suffix(".0").str.zfill(self.digits)
        return _dates(self.prefix + text if self.prefix else text, self.formats)


def choose_reader(chunks: Samples, time_format: str | None, *, is_fallback: bool = False) -> TimeReader:
    """Work out how a log's times are written, reading no more of `chunks` than that takes."""
    samples: Samples = ((column, known) for column, raw in chunks if len(known := _tidy(raw, column).drop_nulls()))
    dates = TimeReader("dates, in UTC unless they give an offset", UNAMBIGUOUS)
    if (first := next(samples, None)) is None:
        return dates
    values = first[1]
    samples = chain([first], samples)
    if values.dtype == pl.String and values.str.contains(r"^[0-9](?:[.,][0-9]{1,6})?[Ee]\+(?:09|1[0-9])$").all():
        raise first[0].refusal(values, f"was rounded, and {_LOST_DIGITS}")
    if time_format:
        stated = _stated_reader(time_format)
        if not is_fallback or (dates.attempt(values).has_nulls() and not stated.attempt(values).has_nulls()):
            return stated
    if not values.dtype.is_temporal() and values.head(1).cast(pl.Float64, strict=False)[0] is not None:
        return _epoch_reader(values) or _noting_day_numbers(_number_reader(samples), values)
    return _date_reader(samples, dates)


def are_dates(text: pl.Series) -> bool:
    """By the first few, and in any order of day and month."""
    first = text.unique(maintain_order=True).head(20)
    if not first.str.contains(r"\d\D+\d.*\d\d|\d{4}\D+\d").all():  # which spares most columns the trials
        return False
    return not _dates(first, [*UNAMBIGUOUS, *chain.from_iterable(DATE_ORDERS.values())]).has_nulls()


def are_seconds_since_1970(text: pl.Series) -> bool:
    """Or thousandths or millionths of them."""
    return _epoch_reader(text) is not None


def are_times_of_day(text: pl.Series) -> bool:
    return text.count() > 0 and text.str.contains(_TIME_OF_DAY).all()


def with_time_of_day(dates: pl.Series, *clocks: pl.Series) -> pl.Series:
    """One text for both. A spreadsheet gives each date a midnight, and each time of day a date."""
    day = pl.lit(dates).str.strip_chars().str.replace(r" 00:00:00(\.0+)?$", "").replace("", None)
    rest = (
        pl.lit(clock).str.strip_chars().str.replace(r"^1(899|904)-\d\d-\d\d ", "").fill_null("") for clock in clocks
    )
    return pl.select(pl.concat_str(day, *rest, separator=" ")).to_series()


def _stated_reader(time_format: str) -> TimeReader:
    if "%Z" in time_format:
        raise InputError("--time-format cannot read a zone's name (%Z). Export the times with offsets (%z) or in UTC.")
    # Python's fraction of a second is .%f, which Polars would take for a count of nanoseconds.
    codes = time_format.replace(".%f", "%.f")
    is_digits = re.fullmatch(r"%[ymd](%[YymdHMS])+", codes)
    digits = len(codes) + 2 * codes.count("%Y") if is_digits else 0
    if re.search(r"%-?[mbBj]", codes) and not re.search(r"%-?[Yy]", codes):
        description = f"{time_format}, all in one year (shown as {NO_YEAR})"
        return TimeReader(description, [f"%Y {codes}"], digits=digits, prefix=f"{NO_YEAR} ")
    return TimeReader(f"{time_format}, in UTC unless they give an offset", [codes], digits=digits)


def _epoch_reader(values: pl.Series) -> TimeReader | None:
    """Nanoseconds stay whole numbers, which keeps every digit of their order."""
    usual = values.cast(pl.Float64, strict=False).median()
    for unit, in_a_second in ("seconds", 1), ("milliseconds", 1000), ("microseconds", MILLION):
        if isinstance(usual, float) and EPOCH_YEARS[0] <= usual / in_a_second < EPOCH_YEARS[1]:
            return TimeReader(f"{unit} since 1970", [EPOCH])
    return None


def _number_reader(samples: Samples) -> TimeReader:
    integers = 0
    for column, values in samples:
        if not integers:
            _refuse_dates_with_year_last(values, column)
        if not values.dtype.is_float() and not values.cast(pl.Int64, strict=False).has_nulls():
            integers += len(values)
            if integers >= SAMPLE_ROWS:
                break
        elif _numbers(values, 1).null_count() > _numbers(values, MILLION).null_count():
            return TimeReader("numbers, counted in millionths", scale=MILLION)
    return TimeReader("whole numbers")


def _noting_day_numbers(reader: TimeReader, values: pl.Series) -> TimeReader:
    if not values.cast(pl.Float64, strict=False).is_between(*SPREADSHEET_DAYS).all():
        return reader
    doubt = "If they are a spreadsheet's day numbers, format that column as dates and save it again"
    return replace(reader, description=f"{reader.description}. {doubt}")


def _refuse_dates_with_year_last(values: pl.Series, column: Column) -> None:
    """As numbers, they would be out of order."""
    if values.cast(pl.String).str.contains(r"^\d{3,4}(19|20)\d\d$").all():
        formats = [codes for codes in ("%d%m%Y", "%m%d%Y") if not _stated_reader(codes).attempt(values).has_nulls()]
        if formats:
            raise column.refusal(values, f"looks like a date with the year last. Give {_choices(formats)}.")


def _choices(formats: Iterable[str | None]) -> str:
    return " or ".join(f"--time-format '{codes}'" for codes in formats)


def _date_reader(samples: Samples, unambiguous: TimeReader) -> TimeReader:
    """Strike out each order of day, month and year that some date contradicts, until one is left."""
    readers = [
        TimeReader(f"dates with the {order}, in UTC unless they give an offset", formats + UNAMBIGUOUS)
        for order, formats in DATE_ORDERS.items()
    ]
    best, plain, doubt = unambiguous, 0, None
    for column, values in samples:
        if not unambiguous.attempt(values).has_nulls():
            plain += len(values)
            if plain >= SAMPLE_ROWS and best is unambiguous:
                break
            continue
        values = values.unique(maintain_order=True)
        readings = [(reader, reader.attempt(values)) for reader in readers]
        fitting = [(reader, times) for reader, times in readings if not times.has_nulls()]
        if not fitting:  # the reader that gets furthest will name the value at fault
            readings.insert(0, (best, best.attempt(values)))
            return max(readings, key=lambda reading: reading[1].is_null().arg_max() or 0)[0]
        readers = [reader for reader, _ in fitting]
        best = readers[0]
        if len(readers) == 1:
            return best
        for _, times in fitting[1:]:
            if len(differing := values.filter(times != fitting[0][1])):
                doubt = column, differing.head(1)
    if doubt:
        column, value = doubt
        raise column.refusal(
            value,
            "is ambiguous: nothing in the log shows which number is the day and which the month. "
            f"Give {_choices(_format_of(value, reader.formats) for reader in readers)}, or write dates as YYYY-MM-DD.",
        )
    return best


def _tidy(values: pl.Series, column: Column) -> pl.Series:
    """Dates, integers, floats or stripped text, with null for what is empty."""
    if values.dtype.is_integer() or values.dtype in (pl.Date, pl.Datetime):
        return values
    if values.dtype.is_float():
        wide = values.cast(pl.Float64).fill_nan(None)
        limit = next(limit for kind, limit in FLOAT_LIMITS.items() if values.dtype == kind)
        if values.dtype != pl.Float64 and len(rounded := values.filter(wide.abs() > limit)):
            raise column.refusal(rounded, f"is a {values.dtype}, and so {_LOST_DIGITS}")
        return wide
    if values.dtype.is_nested() or values.dtype in (pl.Time, pl.Duration, pl.Object, pl.Binary):
        raise InputError(f"{column} holds values of type {values.dtype}. {_ADD_DATE}")
    text = column.as_text(values).str.strip_chars()
    return text.set(text == "", None) if (text == "").any() else text


def _numbers(values: pl.Series, scale: int, limit: float = 9e18) -> pl.Series:
    if scale == 1 and not values.dtype.is_float():
        integers = values.cast(pl.Int64, strict=False)
        if integers.null_count() == values.null_count():
            return integers
    numbers = values.cast(pl.Float64, strict=False)
    scaled = (numbers * scale).round()
    is_lost = (numbers.abs() > limit) | ((scaled != numbers) & (scale == 1))
    return scaled.set(is_lost.fill_null(False), None).cast(pl.Int64, strict=False)


def _since_1970(values: pl.Series) -> pl.Series:
    """Each number's size shows its unit, so files in seconds and in milliseconds can be read together."""
    numbers = values.cast(pl.Int64, strict=False)
    if values.dtype.is_float() or numbers.null_count() > values.null_count():
        numbers = values.cast(pl.Float64, strict=False)
    number, size = pl.first(), pl.first().abs()
    micros = (
        pl.when(size < 10**11)
        .then(number * MILLION)
        .when(size < 10**14)
        .then(number * 1000)
        .when(size < 10**17)
        .then(number)
        .otherwise(number // 1000)
    )
    return numbers.to_frame().select(micros.round().cast(pl.Int64, strict=False)).to_series().cast(DATETIME)


def _dates(text: pl.Series, formats: Sequence[str]) -> pl.Series:
    """Each pass reads whatever is written like the first value still unread."""
    times = text.clear(len(text)).cast(DATETIME)
    while text.count() and (time_format := _format_of(text.drop_nulls().head(1), formats)):
        times = times.fill_null(_parse(text, time_format))
        if times.count() == len(times):
            break
        text = text.set(times.is_not_null(), None)
    return times


def _format_of(value: pl.Series, formats: Sequence[str]) -> str | None:
    text = value[0].upper()
    for time_format in formats:
        if any(text.count(sign) < count for sign, count in _punctuation(time_format)):
            continue  # which spares most of the trials
        with suppress(pl.exceptions.PolarsError):  # a malformed --time-format reads nothing
            if _parse(value, time_format).count():
                return time_format
    return None


@cache
def _punctuation(time_format: str) -> list[tuple[str, int]]:
    return list(Counter(re.sub(r"%[^a-zA-Z%]*.|\s", "", time_format).upper()).items())


def _parse(text: pl.Series, time_format: str) -> pl.Series:
    times = _utc(text.str.to_datetime(time_format, time_unit="us", strict=False))
    if "%Y" in time_format and (times.dt.year() < 100).any():  # %Y takes the 21 of 03/04/21 for the year 21
        return times.set(~text.str.contains(r"\d{4}").fill_null(False), None)
    return times


def _utc(times: pl.Series) -> pl.Series:
    return times.cast(DATETIME)  # a zoned time is stored as UTC, and the cast only drops the zone
