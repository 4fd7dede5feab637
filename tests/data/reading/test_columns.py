from datetime import datetime

import polars as pl
import pytest

from distrec.data.reading.columns import LogSettings
from distrec.data.reading.log import open_queries
from distrec.runtime.errors import InputError
from tests.data.reading.logs import opened, read, rows, write


def columns(tmp_path, header, **settings):
    log = opened(tmp_path, f"{header}\n{','.join('1' * len(header.split(',')))}\n", **settings)
    return " ".join(f"{role}={'+'.join(headers)}" for role, headers in log.columns.items())


@pytest.mark.parametrize(
    ("header", "settings", "expected"),
    [
        ("ITEM,item, User ", {}, "item=item user=User"),
        (
            "order_id,product_id,customer_id,timestamp",
            {},
            "item=product_id basket=order_id user=customer_id time=timestamp",
        ),
        ("InvoiceNo,StockCode,Description,Customer ID", {}, "item=StockCode basket=InvoiceNo user=Customer ID"),
        ("userId,movieId,rating", {}, "item=movieId user=userId"),
        ("item,sku,product_id,user", {}, "item=item user=user"),
        ("sku,product_id,user", {"item_col": "SKU"}, "item=sku user=user"),
        ("item,user_id,session_id,order", {}, "item=item user=user_id"),
        ("item,order_id", {"user_col": "order_id"}, "item=item user=order_id"),
        ("item,order_id,user,date", {"basket_col": "none", "time_col": "None"}, "item=item user=user"),
        (
            "item,customer,date",
            {"basket_col": "customer,date"},
            "item=item basket=customer+date user=customer time=date",
        ),
        ("^a$,*", {"item_col": "^a$", "user_col": "*"}, "item=^a$ user=*"),
        ("item,user,Qty", {"filter_roles": ["quantity"]}, "item=item user=user quantity=Qty"),
    ],
)
def test_roles_go_to_named_columns_and_then_to_plain_names(tmp_path, header, settings, expected):
    assert columns(tmp_path, header, **settings) == expected


@pytest.mark.parametrize(
    ("header", "settings", "message"),
    [
        ("order,what", {}, "no item column. Its columns are: order, what. .*--item-col"),
        ("order,item", {}, "--basket-col or --user-col"),
        ("user,item,date", {"time_col": "dates"}, "--time-col. Did you mean date"),
        ("user,item", {"basket_col": "user,day"}, "no 'day' column"),
        ("user,item,item", {}, "2 columns named 'item'"),
        ("user,sku,product_id", {}, "could be the item: 'sku' and 'product_id'. Choose one with --item-col"),
        ("user,item", {"filter_roles": ["quantity"]}, r"no quantity column.*log\.quantity_col"),
    ],
)
def test_a_missing_or_doubtful_column_is_named(tmp_path, header, settings, message):
    with pytest.raises(InputError, match=message):
        columns(tmp_path, header, **settings)


def test_files_cannot_take_one_role_from_different_columns(tmp_path):
    files = [write(tmp_path, "user,sku\nu,a\n", "a.csv"), write(tmp_path, "user,product_id\nu,1\n", "b.csv")]
    with pytest.raises(InputError, match=r"'sku' in .*a\.csv, but 'product_id' in .*b\.csv"):
        opened(tmp_path, files)


def test_queries_need_a_query_column(tmp_path):
    with pytest.raises(InputError, match="no query column"):
        open_queries([write(tmp_path, "user,item\nu,a\n")], LogSettings(), tmp_path)
    queries = open_queries([write(tmp_path, "Query ID,SKU\nq,a\n")], LogSettings(), tmp_path)
    assert rows(queries) == [("q", "a")]


def test_a_date_and_a_time_of_day_make_one_time(tmp_path):
    text = "user,item,date,time\nu,a,13/04/2021,10:30\nu,b,14/04/2021,\nu,c,,9:00\n"
    times = [time for *_, time in read(tmp_path, text, time_col="date,time")]
    assert times == [datetime(2021, 4, 13, 10, 30), datetime(2021, 4, 14), None]
    with pytest.raises(InputError, match=r"'10:30' in line 2, which has no date.*--time-col date,time"):
        read(tmp_path, text)


def test_digits_of_another_script_are_not_taken_for_zero(tmp_path):
    with pytest.raises(InputError, match="not a number"):
        read(tmp_path, "user,item,qty\nu,a,\uff11\n", filter_roles=["quantity"])


@pytest.mark.parametrize("role", ["quantity", "rating"])
def test_an_amount_that_is_no_number_is_named(tmp_path, role):
    text = f"user,item,{role}\nu,n/a,1\n\nu,b,n/a\n"
    with pytest.raises(InputError, match=r"'n/a' in line 4, which is not a number.*log\.missing"):
        read(tmp_path, text, filter_roles=[role])


def test_a_marker_for_guests_can_be_made_missing(tmp_path):
    text = "basket,item,user,time\n1,a,NULL,0\n2,b,0,NULL\n3,c,ann,2\n"
    assert read(tmp_path, text, missing="NULL,0") == [("a", "1", None, 0), ("b", "2", None, None), ("c", "3", "ann", 2)]
    for users in ([-1, 5], [-1.0, 5.0]):
        assert read(tmp_path, pl.DataFrame({"item": "a", "user": users}), missing="-1") == [("a", None), ("a", 5)]
