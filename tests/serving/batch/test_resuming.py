"""A scoring job that is stopped and run again. It stops at a chosen part."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import distrec
from distrec.data import query_files
from distrec.recommend.pipeline import Pipeline
from distrec.runtime.artifacts import Manifest
from distrec.runtime.location import Location

QUERIES = {f"q{number:02}": [f"g{number % 8}-0{number % 7}", "NEW"][number % 10 == 0 :] for number in range(50)}


@pytest.fixture(params=["disk", "object store"])
def out(request, tmp_path):
    return f"{request.getfixturevalue('bucket') if request.param == 'object store' else tmp_path}/lists"


@pytest.fixture
def score(quick_cli, planted_run, tmp_path, out, monkeypatch):
    """Returns how many queries the model was asked. With `parts`, the job fails after so many."""
    asked, top_k = [], Pipeline.top_k
    monkeypatch.setattr(
        Pipeline, "top_k", lambda self, rows, *rest: asked.append(len(rows)) or top_k(self, rows, *rest)
    )

    def run(queries, *arguments, parts=None, part_size=10):
        def on_workers(run, workers, start, job, count):
            yield from map(start(job, []), range(parts or count))
            if parts:
                raise OSError("The node is lost.")

        monkeypatch.setattr("distrec.workflows.score.on_workers", on_workers)
        monkeypatch.setattr(query_files, "QUERIES_A_TASK", part_size)
        file = tmp_path / f"{len(queries)}.csv"
        if not file.exists():
            pl.DataFrame({"query": list(queries), "item": list(queries.values())}).explode("item").write_csv(file)
        asked.clear()
        quick_cli("score", planted_run, "--queries", file, "--out", out, *arguments, status=1 if parts else 0)
        return sum(asked)

    return run


def assert_lists(out, run, queries, k=20):
    manifest = Manifest.find(Location.parse(out), "lists")
    assert {info.base_name for info in manifest.folder.children()} >= {"manifest.json", *manifest.paths()}
    lists = pl.concat(pl.read_parquet(manifest.file(name).open().read()) for name in manifest.names())
    expected = distrec.load(run).recommend(queries.values(), k)
    expected = expected.with_columns(query=pl.Series(list(queries)).gather(expected["query"]))
    assert_frame_equal(lists.sort("query", "rank"), expected)
    return manifest


def test_finished_parts_are_kept_and_each_query_appears_once(score, out, planted_run):
    assert score(QUERIES, parts=2) == 20
    assert not (Location.parse(out) / "manifest.json").exists()
    assert score(QUERIES, parts=3) == 10
    assert score(QUERIES) == 20
    manifest = assert_lists(out, planted_run, QUERIES)
    assert [manifest["counts"][name] for name in ("queries", "rows", "popular", "unknown_items")] == [50, 1000, 5, 50]
    assert len(manifest.folder.children()) == 6


@pytest.mark.parametrize("out", ["disk"], indirect=True)
def test_parts_that_are_cut_short_or_hold_other_queries_or_settings_are_made_again(score, out, planted_run, tmp_path):
    score(QUERIES, "-k", 3, parts=4)
    assert score(QUERIES, parts=4) == 40
    assert score(QUERIES, parts=2, part_size=17) == 34
    next(tmp_path.glob(".lists*/part-00000.parquet")).write_bytes(b"")
    assert score(QUERIES, part_size=17) == 33
    assert_lists(out, planted_run, QUERIES)


def test_the_old_lists_stay_whole_until_a_rerun_with_fewer_queries_ends(score, out, planted_run):
    fewer = dict(list(QUERIES.items())[20:35])
    score(QUERIES)
    score(fewer, "--overwrite", parts=1)
    assert_lists(out, planted_run, QUERIES)
    assert score(fewer, "--overwrite") == 5
    assert len(assert_lists(out, planted_run, fewer).folder.children()) == 3
