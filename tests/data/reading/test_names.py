import polars as pl
import pytest

from distrec.data.reading.columns import LogSettings
from distrec.data.reading.names import read_names
from distrec.runtime.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(content, name_col=None, catalog=("a", "b"), **log):
        file = tmp_path / "items"
        if isinstance(content, pl.DataFrame):
            content.write_parquet(file)
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_names(str(file), name_col, LogSettings(**log), pl.Series(catalog), tmp_path / "scratch")

    return read


@pytest.mark.parametrize(
    "content",
    [
        "item,name\na,Milk\nb,Eggs\n",
        "item,whatever\na,Milk\nb,Eggs\n",
        ",item,whatever,\n0,a,Milk,\n1,b,Eggs,\n",
        "price,Product Name,SKU\n1,Milk,a\n2,Eggs,b\n",
        "item,description,title\na,White,Milk\nb,Oval,Eggs\n",
        "sku,item\na,Milk\nb,Eggs\n",
        "\ufeffOur products\r\n\r\nitem;name;price\r\na; Milk ;1,5\r\nb;Eggs;2\r\n",
        '{"item": "a", "name": "Milk"}\n{"item": "b", "name": "Eggs"}\n',
        "item,name\na,Milk\na,Milk\nb,\nb,Eggs\n,Nothing\nunsold,Tea\nunsold,Coffee\n",
    ],
)
def test_the_names_are_found(read, content):
    names = read(content, item_col="sku")
    assert (names.by_id, names.notes) == ({"a": "Milk", "b": "Eggs"}, [])


def test_chosen_columns_are_joined_without_their_blanks(read):
    table = 'item,name,kind,size\na,no,"Whole\n milk\0",1 l\nb,no, ,12\n'
    assert read(table, "Kind, size").by_id == {"a": "Whole milk / 1 l", "b": "12"}
    assert read('item,"kind, size",x\na,Milk,1\n', "kind, size").by_id == {"a": "Milk"}


def test_with_no_name_column_a_name_is_made_of_the_most_telling_words(read):
    table = (
        "item,maker,code,photo,live,aisle,kind,sort,size\n"
        "a,17,SKU-0001,http://shop/a,true,Dairy,Milk,Whole,16 OZ\n"
        "b,18,SKU-0002,http://shop/b,false,Dairy,Eggs,,12 CT\n"
        "c,19,SKU-0003,http://shop/c,true,Dairy,Cheese,Hard,1 LB\n"
    )
    assert read(table).by_id == {"a": "Milk / Whole / 16 OZ", "b": "Eggs / 12 CT"}


def test_ids_match_as_text(read):
    names = read("item,name\n7,Seven\n008,Eight\n9,Nine\n", catalog=[7, 8])
    assert names.by_id == {"7": "Seven"}
    assert names.notes == ["The --items table has no name for 1 of the log's 2 items."]
    assert read(pl.DataFrame({"item": [7.0, None], "name": [1984, 1]}), catalog=["7"]).by_id == {"7": "1984"}


def test_of_several_names_the_most_frequent_or_else_the_first_is_taken_and_that_is_said(read):
    names = read("item,name\na,damaged\nb,Eggs\na,Milk\na,Milk\nb,Brown eggs\n")
    assert names.by_id == {"a": "Milk", "b": "Eggs"}
    assert "several names for 2 of the items, such as 'a'" in names.notes[0]


def test_the_logs_encoding_applies_but_not_its_layout(read):
    table = "item,name\na,Café\n".encode("cp1252")
    assert read(table, encoding="cp1252", separator="~", columns="user,item").by_id == {"a": "Café"}


@pytest.mark.parametrize(
    ("content", "name_col", "message"),
    [
        ("item,cost,size\na,2.5,1\n", None, r"no name column. Its columns are: item, cost, size.*evaluate\.name_col"),
        ("item,kind,size\na,Milk,1\n", "kind,sise", "no 'sise' column.*Did you mean size"),
        ("item\na\n", None, "no name column.*Add one"),
        ("id,name\na,Milk\n", None, "no item column. Its columns are: id, name.*is named item"),
        ("item,name,name\na,Milk,Lait\n", None, "2 columns named 'name'"),
        ("item,name\nZ,Milk\n", None, "names none of the log's items: it has ids such as 'Z', and the log has 'a'"),
        ("item,name\na,\n", None, "no row with both"),
        ("", None, "no row with both"),
        ('{"item": "a", "name": {"en": "Milk"}}\n', None, "not text"),
        (pl.DataFrame({"item": ["a"], "name": [b"\xff"]}), None, "not text"),
    ],
)
def test_a_table_that_cannot_name_the_items_is_refused(read, content, name_col, message):
    with pytest.raises(InputError, match=message):
        read(content, name_col)
