import json

import pandas as pd
import polars as pl
import pytest

from distrec.data.reading.log import LogSettings, open_queries
from distrec.runtime.errors import InputError
from tests.data.reading.logs import opened, read, rows, write


def quantities(folder, written, **settings):
    text = "user;item;qty\n" + "".join(f"u;a;{value}\n" for value in written)
    return [row[-1] for row in read(folder, text, **settings)]


@pytest.mark.parametrize("filter_roles", [[], ["quantity"]])
@pytest.mark.parametrize(
    "expected",
    [
        {"2": 2, "0.4": 0.4, "1,200": 1200, "1.200": 1.2, "$1,234.50": 1234.5, "USD 3": 3, "": None, "nan": None},
        {"1.234,5": 1234.5, "1.200": 1200, "1,200": 1.2, "1\xa0234": 1234, "0,00": 0, "-1,5 €": -1.5},
        dict.fromkeys(["-2", "'-2.0", "\u22122", "(2)", "2-", "-2e0", "($2.00)", "-$2"], -2),
    ],
)
def test_amounts_are_read_as_people_write_them(tmp_path, expected, filter_roles):
    assert quantities(tmp_path, expected, filter_roles=filter_roles) == list(expected.values())


def test_an_unclear_amount_is_null_but_its_sign_serves_a_filter(tmp_path):
    assert quantities(tmp_path, ["1,200", "-1,200", "3"]) == [None, -1, 3]
    assert quantities(tmp_path, ["1,200", "-1,200", "3"], filter_roles=["quantity"]) == [1, -1, 3]


@pytest.mark.parametrize(
    ("header", "settings", "expected"),
    [
        ("Quantity,UnitPrice", {}, {"quantity": 2, "price": 6}),
        ("quantity,sales_value", {}, {"quantity": 2, "price": 3}),
        ("quantity,sales_value", {"quantity_col": "none"}, {}),
        ("qty,price", {"price_col": "none"}, {"quantity": 2}),
        ("n,cost", {"quantity_col": "n", "price_col": "cost"}, {"quantity": 2, "price": 6}),
        ("amount,total", {}, {}),
    ],
)
def test_quantity_and_price_are_read_where_plain_or_named(tmp_path, header, settings, expected):
    (batch,) = opened(tmp_path, f"user,item,{header}\nu,a,2,6\n", **settings).batches()
    assert batch.drop("user", "item").to_dict(as_series=False) == {role: [value] for role, value in expected.items()}


def test_a_line_of_no_units_has_no_price_nor_has_a_list_of_items(tmp_path):
    assert read(tmp_path, "user,item,qty,line_total\nu,a,0,6\nu,b,-2,-6\n") == [("a", "u", 0, None), ("b", "u", -2, 3)]
    assert read(tmp_path, "user,items,price\nu,a|b,6\n") == [("a", "u"), ("b", "u")]


def late_text_in_json():
    return "".join(
        json.dumps({"user": "u" * 999, "item": "a", "price": price}) + "\n"
        for price in [1.5] * 3000 + ["ask", {"a": 1}]
    )


@pytest.mark.parametrize(
    "log",
    [
        "user,item,price\nu,a,ask us\n",
        "user,item,price,price\nu,a,1,2\n",
        "user,item,unit_price,item_price\nu,a,1,2\n",
        late_text_in_json,
        pl.DataFrame({"user": "u", "item": "a", "price": [[1.0]], "qty": [b"\xff"]}),
        pd.DataFrame({"user": "u", "item": "a", "price": [1.5, "ask", None, object()]}),
    ],
)
def test_a_log_is_not_refused_for_a_price_that_nobody_named(tmp_path, log):
    log = opened(tmp_path, log() if callable(log) else log, missing="NULL")
    assert {row[0] for row in rows(log)} == {"a"}
    assert any("no price" in note for note in log.notes)


def test_files_need_not_all_have_a_price_but_a_named_one_must_exist(tmp_path):
    files = [write(tmp_path, "user,item,price\nu,a,1\n", "a.csv"), write(tmp_path, "user,item\nu,b\n", "b.csv")]
    log = opened(tmp_path, files)
    assert rows(log) == [("a", "u"), ("b", "u")] and "no price" in log.notes[0]
    with pytest.raises(InputError, match="no 'cost' column"):
        opened(tmp_path, files, price_col="cost")


@pytest.mark.parametrize(("filter_roles", "released"), [([], "3ddc04d2009f93f0"), (["quantity"], "80c1b9736ba9e1d8")])
def test_a_frames_digest_covers_amounts_and_without_them_is_the_released_one(tmp_path, filter_roles, released):
    frame = pl.DataFrame({"user": "u", "item": "a", "time": 1, "qty": [3, -2, 0], "price": 1.5})
    frames = frame, frame.with_columns(price=2), frame.with_columns(pl.col("qty") * 2)
    logs = [opened(tmp_path, each, filter_roles=filter_roles) for each in frames]
    assert len({log.fingerprint() for log in logs}) == 3
    assert {log.fingerprint(amounts=False)[:16] for log in logs} == {released}


@pytest.mark.parametrize("convert", [pl.DataFrame, pd.DataFrame, lambda columns: pl.DataFrame(columns).to_arrow()])
def test_queries_may_be_a_frame_and_name_their_user(tmp_path, convert):
    columns = {"query": ["q", "r", "s"], "item": ["a", None, "b"], "who": ["u", "v", None]}
    for given in convert(columns), write(tmp_path, pl.DataFrame(columns).write_csv()):
        queries = open_queries(given, LogSettings(user_col="who"), tmp_path)
        assert queries.schema.names() == ["query", "item", "user"]
        assert rows(queries) == [("q", "a", "u"), ("r", None, "v"), ("s", "b", None)]
