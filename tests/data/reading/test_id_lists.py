import polars as pl
import pytest

from distrec.data.reading.id_lists import read_ids
from distrec.data.reading.log import LogSettings
from distrec.runtime.errors import InputError
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.settings import ScoreSettings


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    ids = read_ids(str(tmp_path / name), LogSettings(item_col="sku"), tmp_path)
    assert ids.dtype == pl.String
    return ids.to_list()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ids.txt", "\ufeff007\r\n\r\nmilk, whole"),
        ("ids.txt", "item\n007\nmilk, whole\n"),
        ("ids.csv", '007\n"milk, whole"\n'),
        ("ids.csv", 'In stock\n\nItem\n007\n"milk, whole"\n'),
        ("ids.csv", "stock;sku\n1;007\n2;\n3;milk, whole\n"),
        ("ids.jsonl", '{"item": "007"}\n{"item": "milk, whole"}\n'),
    ],
)
def test_a_list_is_lines_or_a_table(tmp_path, name, text):
    assert read(tmp_path, name, text) == ["007", "milk, whole"]


def test_lines_that_look_like_something_else_are_ids(tmp_path):
    assert read(tmp_path, "ids.txt", "{AB-12}\nitem\n") == ["{AB-12}", "item"]
    assert read(tmp_path, "ids.txt", "a,b\nc,d\n") == ["a,b", "c,d"]


@pytest.mark.parametrize("text", ["", "\n", "item\n"])
def test_a_list_may_be_empty(tmp_path, text):
    assert read(tmp_path, "ids.txt", text) == []


def test_parquet_integers_become_exact_text(tmp_path):
    pl.DataFrame({"item": [2**53 + 1, None]}).write_parquet(tmp_path / "ids.parquet")
    assert read_ids(str(tmp_path / "ids.parquet"), LogSettings(), tmp_path).to_list() == [str(2**53 + 1)]


@pytest.mark.parametrize(("header", "key"), [("query", "query"), ("User", "user"), ("customer_id", "user")])
def test_a_query_or_user_column_is_a_key(tmp_path, header, key):
    (tmp_path / "ids.csv").write_text(f"{header},item\n01,milk\n,eggs\n")
    table = ScoreInputs.open(ScoreSettings(deny=str(tmp_path / "ids.csv")), LogSettings(), None, tmp_path).rules.deny
    assert (table.key, table.rows.rows()) == (key, [("milk", "01"), ("eggs", None)])


def test_a_deny_file_that_may_deny_more_than_was_meant_is_said(tmp_path):
    (tmp_path / "deny.csv").write_text("store,item\n1,a\n2,a\n")
    (note,) = ScoreInputs.open(ScoreSettings(deny=str(tmp_path / "deny.csv")), LogSettings(), None, tmp_path).notes
    assert "holds for every list" in note


def test_a_table_with_no_item_column_is_not_taken_for_lines(tmp_path):
    with pytest.raises(InputError, match="no item column"):
        read(tmp_path, "ids.csv", "code,name\n1,milk\n")
