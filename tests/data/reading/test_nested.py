import json
from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from distrec.runtime.errors import InputError
from tests.data.reading.logs import opened, read

ORDERS = [
    {"order_id": "1", "buyer": {"id": "ann"}, "lines": [{"sku": "a", "at": "2021-04-03", "qty": 2}, {"sku": "b, c"}]},
    {"order_id": "2", "buyer": None, "lines": []},
    {"order_id": "3", "buyer": {"id": "bo"}, "lines": [{"sku": "a", "at": "2021-04-05", "qty": 1}]},
]
NAMES = {"item_col": "lines.sku", "user_col": "buyer.id", "time_col": "lines.at", "quantity_col": "lines.qty"}


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(folder):
    pl.DataFrame(ORDERS).write_parquet(folder / "log.parquet")
    return [folder / "log.parquet"]


@pytest.mark.parametrize(
    "source", [lambda _: json_lines(ORDERS), parquet, lambda _: pl.DataFrame(ORDERS), lambda _: pd.DataFrame(ORDERS)]
)
def test_a_dotted_name_reaches_into_objects_and_lists_of_them(tmp_path, source):
    assert read(tmp_path, source(tmp_path), **NAMES) == [
        ("a", "1", "ann", 2.0, datetime(2021, 4, 3)),
        ("b, c", "1", "ann", None, None),
        (None, "2", None, None, None),
        ("a", "3", "bo", 1.0, datetime(2021, 4, 5)),
    ]


def test_lists_may_lie_within_lists(tmp_path):
    orders = [{"id": 1, "lines": [{"sku": 2**64}, {"sku": 8}]}, {"id": 2, "lines": [{"sku": 9, "extra": [1, {}]}]}]
    text = json_lines([{"user": "ann", "orders": orders}])
    assert read(tmp_path, text, item_col="orders.lines.sku", basket_col="orders.id") == [
        (str(2**64), "1", "ann"),
        ("8", "1", "ann"),
        ("9", "2", "ann"),
    ]


def test_with_no_key_each_record_is_a_basket(tmp_path):
    assert read(tmp_path, json_lines(ORDERS), item_col="lines.sku", basket_col="none", time_col="none") == [
        ("a", 1),
        ("b, c", 1),
        (None, 2),
        ("a", 3),
    ]


def test_lists_side_by_side_must_be_as_long(tmp_path):
    frame = pl.DataFrame({"user": [1], "items": [[7, 8]], "time": [[5, 6]], "quantity": [[1]]})
    assert read(tmp_path, frame) == [(7, 1, 5), (8, 1, 6)]
    with pytest.raises(InputError, match="'items' and 'quantity' differ in length"):
        read(tmp_path, frame, time_col="quantity")


def test_a_column_whose_own_name_has_a_dot_comes_first(tmp_path):
    text = json_lines([{"user": "u", "a.b": "flat", "a": {"b": "nested"}}])
    assert read(tmp_path, text, item_col="a.b") == [("flat", "u")]


def test_a_column_of_objects_names_its_fields(tmp_path):
    with pytest.raises(InputError, match=r"holds objects.*lines\.sku, lines\.at"):
        opened(tmp_path, json_lines(ORDERS), item_col="lines")
