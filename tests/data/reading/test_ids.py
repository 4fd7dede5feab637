import csv
import json
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import distrec
from distrec.runtime.errors import InputError
from tests.data.reading.logs import opened, read

TRICKY = [
    "007",
    "07",
    "7",
    "7.0",
    "85123A",
    "NA",
    "null",
    "=1+1",
    " a ",
    'a"b',
    '"',
    "a,b",
    "a\nb",
    "a::b",
    "item",
    "[a]",
]
TEXT_IDS = st.one_of(st.sampled_from(TRICKY), st.text(min_size=1, max_size=8).filter(str.strip))


def items(tmp_path, ids):
    return pl.concat(opened(tmp_path, pl.DataFrame({"item": ids, "user": "u"})).batches())["item"]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pl.Series(["007", "NA", "null", " a ", "", " \t"]), pl.Series(["007", "NA", "null", " a ", None, None])),
        (pl.Series([2**64 - 1, None], dtype=pl.UInt64), pl.Series([2**64 - 1, None], dtype=pl.UInt64)),
        (pl.Series(["b", ""], dtype=pl.Categorical), pl.Series(["b", None])),
        (pl.Series([7.0, float("nan"), 2.0**53 - 1]), pl.Series([7, None, 2**53 - 1])),
        (pl.Series([None]), pl.Series([None], dtype=pl.String)),
    ],
)
def test_ids_survive_and_blanks_become_null(tmp_path, ids, expected):
    assert items(tmp_path, ids).equals(expected, check_dtypes=True)


@pytest.mark.parametrize(
    "ids",
    [[1.5], [2.0**53], [float("inf")], pl.Series([2.0**24], dtype=pl.Float32), [{"a": 1}], [b"\xff"], ["x" * 4097]],
    ids=["fraction", "lost digits", "infinite", "single precision", "objects", "bytes", "too long"],
)
def test_what_cannot_be_an_exact_id_is_refused(tmp_path, ids):
    with pytest.raises(InputError, match="column 'item' holds"):
        items(tmp_path, pl.Series(ids))


@settings(derandomize=True, max_examples=25, deadline=None, phases=[Phase.generate])
@given(ids=st.lists(TEXT_IDS, min_size=1, max_size=6), separator=st.sampled_from(",;\t|"))
def test_any_text_id_is_read_as_it_was_written(tmp_path_factory, ids, separator):
    folder, table = tmp_path_factory.mktemp("ids"), [(item, f"u{item}") for item in ids]
    with (folder / "log.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("item", "user"), *table])
    lines = "".join(json.dumps({"item": item, "user": user}) + "\n" for item, user in table)
    assert read(folder, [folder / "log.csv"]) == read(folder, lines) == table


@settings(derandomize=True, max_examples=20, deadline=None, phases=[Phase.generate])
@given(
    ids=st.lists(st.sampled_from([0, 2**53, 2**63, 2**64, 2**127, 2**128, 10**60]), min_size=1), step=st.integers(-2, 2)
)
def test_any_integer_id_keeps_every_digit(tmp_path_factory, ids, step):
    folder, ids = tmp_path_factory.mktemp("ids"), [sign * base + step for base in ids for sign in (1, -1)]
    lines = "".join(json.dumps({"item": item, "user": "NaN"}) + "\n" for item in ids)
    for source in lines, pd.DataFrame({"item": ids, "user": "NaN"}):
        assert [(str(item), user) for item, user in read(folder, source)] == [(str(item), "NaN") for item in ids]


@pytest.mark.parametrize(
    "ids",
    [
        pl.Series([*TRICKY, "crème", "👩‍🔧", "\0", "x" * 4096]),
        pl.Series([2**53, 2**53 + 1, -(2**63), 2**63 - 1]),
        pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
        pl.Series([2**100, 2**100 + 1, -(2**127)], dtype=pl.Int128),
        pl.Series([Decimal(10**37), Decimal(10**37 + 1), Decimal(7)]),
    ],
    ids=lambda ids: str(ids.dtype),
)
def test_ids_come_out_of_a_model_as_they_went_in(tmp_path, ids):
    pl.DataFrame({"basket": range(60)}).join(ids.to_frame("item"), how="cross").write_parquet(tmp_path / "log.parquet")
    first, *others = ids.to_list() if ids.dtype in (pl.Int64, pl.UInt64) else map(str, ids)
    listed = distrec.fit(tmp_path / "log.parquet", model="popular").recommend([[first]], k=len(ids))
    assert sorted(listed["item"]) == sorted(others)


def test_a_parquet_uuid_is_its_usual_text(tmp_path):
    key = UUID("12345678-9abc-def0-1234-56789abcdef0")
    table = pa.table({"item": pa.array([key.bytes, None], pa.uuid()), "user": [1, 2]})
    for store_schema in True, False:
        pq.write_table(table, tmp_path / "log.parquet", store_schema=store_schema)
        assert read(tmp_path, [tmp_path / "log.parquet"]) == [(str(key), 1), (None, 2)]


@pytest.mark.parametrize("rounded", ["4.72E+12", "4,7102E+12", "5e+11"])
def test_an_id_that_a_spreadsheet_rounded_is_refused_wherever_it_stands(tmp_path, rounded):
    with pytest.raises(InputError, match="in row 300,001, which was rounded"):
        items(tmp_path, ["1e5"] * 300_000 + [rounded])


@pytest.mark.parametrize("times", [pl.Series([1.7e9, 1.8e9], dtype=pl.Float32), ["1.7E+09", "1.74E+09"]])
def test_times_that_have_lost_digits_are_refused(tmp_path, times):
    with pytest.raises(InputError, match=r"lost the digits.*--time-col"):
        read(tmp_path, pl.DataFrame({"item": "a", "user": "u", "time": times}))


def test_a_json_key_may_first_appear_on_the_last_line(tmp_path):
    records = [{"order_id": 1, "sku": "a", "page": "x" * 999}] * 6000 + [{"order_id": 2, "sku": "b", "customerId": 7}]
    assert read(tmp_path, "\n".join(map(json.dumps, records)))[-2:] == [("a", "1", None), ("b", "2", "7")]
