"""What the values say about a guess, and the warnings about what was read."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from distrec.data.reading.guesses import likely_columns
from distrec.data.reading.log import LogSettings, Source
from distrec.runtime.errors import InputError
from tests.data.reading.logs import opened

ROW = pl.int_range(600)
ORDER = ROW // 3
ITEM, USER = pl.lit(pl.Series(np.random.default_rng(0).integers(1, 60, 600))), ORDER % 50 + 1
TIME = pl.lit(datetime(2024, 3, 1)) + pl.duration(hours=ORDER * 5)
EMPTY = pl.lit(None, pl.String)


def export(**columns):
    return pl.select(**columns).write_csv()


GUESSES = {
    "an empty column, and one on each order's first row": (
        export(
            name="#" + ORDER.cast(str),
            email=USER,
            date=TIME,
            sku=ITEM,
            receipt_no=EMPTY,
            cart=pl.when(ROW % 3 == 0).then(ORDER),
        ),
        {"user": ["email"], "basket": ["name"]},
    ),
    "parts of a date": (
        export(order_id=ORDER, sku=ITEM, user=USER, order_number=ORDER // 50, hour_of_day=TIME.dt.hour()),
        {"basket": ["order_id"]},
    ),
    "a count of days": (export(user=USER, sku=ITEM, day=ORDER // 10), {"time": ["day"]}),
    "a basket for a few rows": (
        export(visitorid=USER, itemid=ITEM, transactionid=pl.when(ORDER % 20 == 0).then(ORDER)),
        {"basket": ["none"]},
    ),
    "a basket for each row": (export(user=USER, sku=ITEM, transaction_id=ROW), {"basket": ["none"]}),
    "a count of each user's orders": (
        export(user=USER, sku=ITEM, order_no=ORDER // 50),
        {"basket": ["user,order_no"]},
    ),
    "an empty item column": (export(order_id=ORDER, sku=EMPTY, product_name=ITEM), {"item": ["product_name"]}),
    "dates under any name": (
        export(order_id=ORDER, sku=ITEM, datum=TIME, delivery_time=pl.lit("soon")),
        {"time": ["datum"]},
    ),
    "a time of day": (
        export(order_id=ORDER, sku=ITEM, date=TIME.dt.date(), time=TIME.dt.strftime("%H:%M")),
        {"time": ["date,time"]},
    ),
    "plain names that fit": (export(order_id=ORDER, sku=ITEM, user_id=USER, timestamp=TIME), {}),
}


@pytest.mark.parametrize("case", GUESSES)
def test_a_guess_is_checked_against_the_values(tmp_path, case):
    text, expected = GUESSES[case]
    (tmp_path / "log.csv").write_text(text)
    (table,) = Source.of_log([tmp_path / "log.csv"], LogSettings(), tmp_path).tables
    assert likely_columns(table, LogSettings()) == expected


@pytest.mark.parametrize("column", [{"Datum": TIME.dt.strftime("%Y.%m.%d %H:%M:%S")}, {"ts": TIME.dt.epoch("s")}])
def test_the_one_column_of_dates_is_the_time(tmp_path, column):
    frame = pl.select(user=USER, item=ITEM, signed_up=TIME, **column)
    assert opened(tmp_path, frame).columns["time"] == list(column)
    with pytest.raises(InputError, match=r"2 columns that could be the time.*--time-col"):
        opened(tmp_path, frame.with_columns(shipped=TIME))


def test_a_spreadsheets_day_numbers_are_noted(tmp_path):
    assert "day numbers" in opened(tmp_path, pl.select(user=USER, item=ITEM, date=ORDER / 5 + 45_352)).notes[0]


def test_an_ordinary_log_gets_no_note(tmp_path):
    names = pl.format("Mug {}, size {}", ITEM % 7, ITEM // 7)
    frame = pl.select(user=USER - 1, item=names, basket=ORDER, phone=ROW + 2 * 10**9, version=pl.lit("1.2.3"))
    assert opened(tmp_path, frame).notes == []
    assert opened(tmp_path, frame.with_columns(day=TIME), time_col="none").notes == []
