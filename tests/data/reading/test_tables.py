import bz2
import gzip
import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from distrec.data.reading.log import LogSettings, open_log
from distrec.runtime.errors import InputError
from tests.data.reading.logs import opened, read, write

CSV = "basket,item\n1,007\n2,crème\n"
JSON = '{"basket": 1, "item": "007"}\n\n{"item": "crème", "basket": 2, "weight": NaN}\n'
ROWS = [("007", "1"), ("crème", "2")]
LONG = b"basket,item\n" + b"".join(b"%d,item %d\n" % (n, n) for n in range(150_000))


def parquet(frame=None):
    buffer = io.BytesIO()
    (pl.DataFrame(ROWS, ["item", "basket"], orient="row") if frame is None else frame).write_parquet(buffer)
    return buffer.getvalue()


SPELLINGS = {
    **{f"separator {sign!r}": CSV.replace(",", sign) for sign in [*",;\t|", "::"]},
    "mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "quoted": '"basket","item"\n"1","007"\n"2","crème"',
    "padded": 'Basket, ITEM \n1, "007"\n2, crème \n',
    "blank rows": "\nbasket,item\n\n1,007\n,\n  \n2,crème\n\n",
    "title": 'Sales of 12" pizza, by day\n\n' + CSV,
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "sep line with its own separator": "sep=~\r\n" + CSV.replace(",", "~"),
    "a separator after each row": "basket,item\n1,007,\n2,crème,\n",
    "a separator after the header": "basket,item,\n1,007\n2,crème\n",
    "joined gzip files": gzip.compress(CSV[:15].encode()) + gzip.compress(CSV[15:].encode()),
    "JSON Lines with CR": JSON.replace("\n", "\r"),
    "joined exports": "\ufeffbasket,item\n1,007\n\ufeffbasket,item\n2,crème\n",
    "free text": 'basket,item,note\n1,007,12" pizza\n2,crème,"two\nlines"\n',
    "gzip": gzip.compress(CSV.encode(), mtime=0),
    "zstd": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "JSON Lines": "\ufeff" + JSON,
    "gzipped JSON Lines": gzip.compress(JSON.encode(), mtime=0),
    "Parquet": parquet(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(tmp_path, spelling):
    assert read(tmp_path, SPELLINGS[spelling]) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("text", [CSV, JSON])
def test_another_encoding_is_a_setting(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding), encoding=encoding) == ROWS
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path, text.encode(encoding))


def test_values_keep_their_spaces_and_rows_their_nulls(tmp_path):
    assert read(tmp_path, "basket,item,weight\n1, a ,2\n,,3\n") == [(" a ", "1"), (None, None)]


def test_quotes_may_be_plain_text(tmp_path):
    assert read(tmp_path, 'basket\titem\n1\t"Blue\n2\t12"\n', quotes=False) == [('"Blue', "1"), ('12"', "2")]


def test_proper_quotes_may_hold_backslashes_and_lines_with_separators(tmp_path):
    text = 'basket,item,note\n1,"a\\""","1 High St\nTown, State, US"\n2,"c:\\","x,y"\n'
    assert read(tmp_path, text) == [('a\\"', "1"), ("c:\\", "2")]


def test_json_integers_are_exact_and_text_may_follow_them(tmp_path):
    items = [2**53 + 1, 2**64 + 1, '"85123A"']
    text = "".join(f'{{"basket": 1, "item": {item}}}\n' for item in items)
    assert [item for item, _ in read(tmp_path, text)] == [str(2**53 + 1), str(2**64 + 1), "85123A"]


def test_rows_survive_the_cuts_between_chunks(tmp_path):
    note, count = "x" * 997, 9000  # over two chunks
    assert read(tmp_path, "basket::item::note\r" + f"10::a:bc::{note}\r" * count) == [("a:bc", "10")] * count
    assert read(tmp_path, f'{{"basket": 1, "item": "a", "note": "{note}"}}\r\n' * count) == [("a", "1")] * count
    assert read(tmp_path, "basket,item,note\n" + f'1,"a\nb","{note}\n"\n' * count) == [("a\nb", "1")] * count


def test_hive_folders_are_columns_but_yield_to_the_files_own(tmp_path):
    for folder, item in ("day=2/user=a%2Fb", "x"), ("day=10/user=__HIVE_DEFAULT_PARTITION__", "y"):
        write(tmp_path, parquet(pl.DataFrame({"sku": [item], "timestamp": 5})), f"log/date=1/{folder}/part-0.parquet")
    assert read(tmp_path, [tmp_path / "log"], basket_col="day") == [("x", "2", "a/b", 5), ("y", "10", None, 5)]
    before = opened(tmp_path, [tmp_path / "log"], basket_col="day").fingerprint()
    (tmp_path / "log/date=1/day=2").rename(tmp_path / "log/date=1/day=3")
    assert opened(tmp_path, [tmp_path / "log"], basket_col="day").fingerprint() != before


FAULTS = {
    "short row": (LONG + b"7", "the row '7' in line 150,002 has 1"),
    "long row": (CSV + "3,milk, whole\n", "the row '3,milk, whole' in line 4 has 3"),
    "open quote": (CSV + '3,"milk\n4,eggs\n', "never closes the quote that opens in line 4"),
    "a quote that swallows rows": ('basket,item,note\n1,a,"big\n2,b,x\n3,c,"small"\n', "quote that opens in line 2"),
    "two stray quotes": ('basket\titem\tnote\n1\ta\t"big\n2\tb\t12"\n', "quote in line 2 .* 2 lines.*log.quotes"),
    "stray quotes among proper ones": (
        'basket,item,note\n1,"a,b",x\n1,a,"big\n2,b,x\n2,c,x\n3,c,12"\n',
        "quote in line 3 .* 4 lines",
    ),
    "a backslash before a quote": (CSV + '3,"Mug \\"Hi\\""\n', "in line 4, as Spark"),
    "a backslash before the last quote": (CSV + '3,"12\\""\n4,"a,b"\n', "in line 4, as Spark"),
    "a backslash before a quote and a comma": (CSV + '3,"8\\", oak"\n', "in line 4, as Spark"),
    "a basket a line": (CSV + "3,a,b\n", "log.columns=items"),
    "a tail of zeros": (CSV.encode() * 9 + bytes(30), "in line 28 has 1"),
    "cut zstd": (pa.compress(LONG, "zstd", asbytes=True)[:-100], "export it again"),
    "a flipped bit in gzip": (gzip.compress(LONG, 0).replace(b"item 777", b"item 776"), "export it again"),
    "bzip2": (bz2.compress(CSV.encode()), "neither gzip nor zstd"),
    "a web page": ("<!DOCTYPE html>\n<p>Sign in</p>", "XML or HTML"),
    "late bad byte": (LONG + b"7,cr\xe8me\n", "--encoding"),
    "cut gzip": (gzip.compress(LONG, 1)[:-100], "export it again"),
    "cut Parquet": (parquet()[:-20], "export it again"),
    "corrupt Parquet": (parquet()[:4] + b"\xff" * 40 + parquet()[44:], "export it again"),
    "cut JSON": (JSON + '{"basket": 3, "it', "in line 4, but JSON Lines has one whole object"),
    "a comment above JSON": ("// orders\n" + JSON, "'// orders' in line 1"),
    "JSON array": ('[{"basket": 1, "item": 2}]', "JSON Lines"),
    "a list as a key": ('{"basket": [1], "item": 2}', "holds lists"),
    "objects as items": ('{"basket": 1, "item": [{"sku": 2}]}', "holds objects.*item.sku"),
    "zip": (b"PK\x03\x04", "zip archive"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_named_with_its_fault(tmp_path, fault):
    content, message = FAULTS[fault]
    with pytest.raises(InputError, match=f"bad.log.*{message}"):
        read(tmp_path, content, "bad.log")


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.LazyFrame, pa.table, pd.DataFrame])
def test_frames_keep_their_integers(tmp_path, convert):
    log = open_log(convert({"user": ["u", None], "item": [2**53, 2**53 + 1]}), LogSettings(), tmp_path)
    assert pl.concat(log.batches()).rows() == [(2**53, "u"), (2**53 + 1, None)]


def test_a_named_pandas_index_is_a_column(tmp_path):
    assert read(tmp_path, pd.DataFrame({"user": ["u"], "item": ["a"]}).set_index("user")) == [("a", "u")]


def test_only_the_pandas_columns_in_use_need_one_type(tmp_path):
    frame = pd.DataFrame({"user": pd.Categorical(["u", "v"]), "item": [1, None], "mixed": [1, "a"]})
    assert pl.concat(open_log(frame, LogSettings(), tmp_path).batches()).rows() == [(1, "u"), (None, "v")]
    with pytest.raises(InputError, match=r"'mixed'.*one type"):
        open_log(frame, LogSettings(item_col="mixed"), tmp_path)


def test_a_parquet_file_that_takes_several_scans_gives_each_row_once_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("distrec.data.reading.formats.columnar.CHUNK_ROWS", 5)
    rows = pl.DataFrame({"item": range(100), "user": range(100)})
    rows.write_parquet(tmp_path / "log.parquet", row_group_size=7)
    assert pl.concat(open_log(tmp_path / "log.parquet", LogSettings(), tmp_path).batches()).equals(rows)
