"""Lists and vectors as other programs read them."""

import csv
import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import distrec
from distrec.runtime.artifacts import Artifact
from distrec.runtime.location import Location
from tests.planted import basket_log

AT_RISK = ["=1+1", "+1", "-2+3", "@SUM(A1)", " =1", "007", "1E5", "3/4", "1-2", "1.10", "5012345678900", "'a"]
PLAIN = ["milk", 'a "b", c\nd', "é=1", "85123A", "7", "0"]


def store_lists(folder, lists):
    """A part for each query."""
    with Artifact(Location.parse(folder), "lists", "").writing() as draft:
        for number, (query, items) in enumerate(lists.items()):
            part = pl.DataFrame({"query": [query] * len(items), "item": items}).with_row_index("rank", 1)
            part = part.select("query", "rank", "item", score=1 / 2 ** pl.col("rank"), source=pl.lit("model"))
            part.write_parquet(draft.file(f"part-{number:05}.parquet").path)
        draft.details.update(counts={"queries": len(lists)})


def read(file):
    if file.suffix == ".parquet":
        return pq.read_table(file).to_pylist()
    with file.open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text) if file.suffix == ".csv" else map(json.loads, text))


@pytest.mark.parametrize("lists", [{"a": PLAIN, "=b": AT_RISK}, {2**53 + 1: [-1], 2: [2**53 + 1, 2**53]}])
@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".parquet"])
def test_ids_come_back_as_they_were_in_each_format_long_and_wide(quick_cli, tmp_path, lists, ending):
    store_lists(tmp_path / "run" / "lists", lists)
    long, wide, typed = tmp_path / f"long{ending}", tmp_path / f"wide{ending}", str if ending == ".csv" else lambda x: x
    raw = ["--raw"] * (ending == ".csv" and "=b" in lists)
    quick_cli("export-lists", tmp_path / "run", "--out", long, *raw)
    quick_cli("export-lists", tmp_path / "run" / "lists", "--out", wide, "--wide", *raw)

    rows = [(q, rank, item, 0.5**rank, "model") for q, items in lists.items() for rank, item in enumerate(items, 1)]
    assert [tuple(row.values()) for row in read(long)] == [tuple(map(typed, row)) for row in rows]
    for row, (query, items) in zip(read(wide), lists.items(), strict=True):
        assert row.pop("query") == typed(query)
        if ending == ".csv":
            assert {key: id_ for key, id_ in row.items() if id_} == {
                f"item_{n}": str(i) for n, i in enumerate(items, 1)
            }
        else:
            scores = [0.5**rank for rank in range(1, len(items) + 1)]
            assert row == {"items": items, "scores": scores, "sources": ["model"] * len(items)}


def test_a_spreadsheet_gets_text_where_it_would_run_or_change_an_id(quick_cli, tmp_path):
    store_lists(tmp_path / "lists", {"=b": AT_RISK + PLAIN})
    expected = ["'" + id_ for id_ in AT_RISK] + PLAIN
    quick_cli("export-lists", tmp_path / "lists", "--out", tmp_path / "a.csv", "--spreadsheet")
    assert [(row["query"], row["item"]) for row in read(tmp_path / "a.csv")] == [("'=b", id_) for id_ in expected]
    quick_cli("export-lists", tmp_path / "lists", "--out", tmp_path / "a.csv", "--spreadsheet", "--wide", "--overwrite")
    assert list(read(tmp_path / "a.csv")[0].values()) == ["'=b", *expected]
    assert (tmp_path / "a.csv").read_text().startswith("\ufeffquery,")


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_whichever_separator_a_spreadsheet_expects(quick_cli, tmp_path, separator):
    ids = ["a;=1+1", "a; +1", 'a;"=1', "a\t@b", "\t=1", "a\n=1", "a,=1", "a;\t-1"]
    store_lists(tmp_path / "lists", {"q;=1": ids})
    assert (
        "--spreadsheet" in quick_cli("export-lists", tmp_path / "lists", "--out", tmp_path / "a.csv", status=2).stderr
    )
    quick_cli("export-lists", tmp_path / "lists", "--out", tmp_path / "a.csv", "--spreadsheet")
    with (tmp_path / "a.csv").open(newline="") as text:
        cells = [cell.strip() for row in csv.reader(text, delimiter=separator) for cell in row]
    assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == []
    assert [row["item"].replace("'", "") for row in read(tmp_path / "a.csv")] == ids


@pytest.mark.parametrize(
    ("source", "out", "options", "message"),
    [
        ("lists", "a.xlsx", [], ".parquet or"),
        ("lists", "a.jsonl", ["--spreadsheet"], "is for CSV"),
        ("lists", "mine.csv", [], "--overwrite"),
        ("lists", "lists/a.csv", [], "outside it"),
        ("nothing", "a.csv", [], "no finished lists"),
        ("damaged", "mine.csv", ["--overwrite"], "part-00001.parquet is missing or damaged"),
    ],
)
def test_a_refused_export_changes_nothing(quick_cli, tmp_path, source, out, options, message):
    for name in ("lists", "damaged"):
        store_lists(tmp_path / name, {"a": PLAIN, "b": PLAIN})
    (tmp_path / "damaged" / "part-00001.parquet").write_text("cut")
    (tmp_path / "mine.csv").write_text("mine")
    before = set(tmp_path.rglob("*"))
    assert message in quick_cli("export-lists", tmp_path / source, "--out", tmp_path / out, *options, status=2).stderr
    assert set(tmp_path.rglob("*")) == before
    assert (tmp_path / "mine.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["atem", "atem-mix", "mdn"])
def test_the_documented_recipe_gives_the_models_lists_from_exported_vectors(quick_cli, tmp_path, name):
    settings = {"model.dim": 4, "train.second_stage": False} | ({"vectors.epochs": 1} if name == "mdn" else {})
    model = distrec.fit(basket_log(100), model=name, epochs=1, settings=settings, out=tmp_path / "run")
    quick_cli("export-vectors", tmp_path / "run", "--out", tmp_path / "items.parquet", "--for-search")
    items, queries = pl.read_parquet(tmp_path / "items.parquet"), [["NEW"], ["g0-00"], ["g1-01", "NEW", "g2-02"]]
    asked, lists = model.query_vectors(queries), model.recommend(queries, 5, keep_seen=True)
    assert asked["query"].unique().to_list() == [1, 2]
    for (query,), rows in asked.group_by("query"):
        scores = np.logaddexp.reduce(
            items["vector"].to_numpy() @ rows["vector"].to_numpy().T + rows["offset"].to_numpy(), 1
        )
        assert items["item"].gather(np.argsort(-scores)[:5]).to_list() == lists.filter(query=query)["item"].to_list()
        assert -np.sort(-scores)[:5] == pytest.approx(lists.filter(query=query)["score"].to_numpy(), abs=1e-3)
    assert model.query_vectors([[]]).equals(asked.clear())
