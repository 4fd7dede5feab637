"""`distrec score` on a running cluster."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import distrec
from tests.planted import basket_log, group_of


@pytest.fixture
def score(quick_cli, ray_address, tmp_path):
    def run(model, *arguments, address=ray_address):
        quick_cli("score", model, "--out", tmp_path / "lists", "--address", address, *arguments)
        manifest = json.loads((tmp_path / "lists" / "manifest.json").read_text())
        assert {file.name for file in (tmp_path / "lists").iterdir()} == {"manifest.json", *manifest["files"]}
        return pl.read_parquet(tmp_path / "lists" / "*.parquet").sort("query", "rank"), manifest

    return run


def test_many_queries_with_filters_get_the_librarys_lists(score, planted_run, tmp_path):
    baskets = dict(basket_log(9000, seed=1).group_by("basket").agg("item").rows())
    queries = dict(sorted((baskets | {"007": ["g0-00", "NEW"], "07": ["NEW"], "7": [None]}).items()))
    rows = [(query, item) for query, items in queries.items() for item in items]
    pl.DataFrame(rows, schema=["query", "item"], orient="row").write_csv(tmp_path / "queries.csv")
    allow, deny = [f"g{group}-0{n}" for group in range(6) for n in range(9)], ["g0-01", "never sold"]
    (tmp_path / "allow.txt").write_text("\n".join(allow))
    pl.DataFrame({"item": deny, "why": "recalled"}).write_parquet(tmp_path / "deny.parquet")

    files = [
        "--queries",
        tmp_path / "queries.csv",
        "--allow",
        tmp_path / "allow.txt",
        "--deny",
        tmp_path / "deny.parquet",
    ]
    lists, manifest = score(planted_run, *files, "-k", 4, "--workers", 2)

    expected = distrec.load(planted_run).recommend(queries.values(), 4, allow=allow, deny=deny)
    assert_frame_equal(lists, expected.with_columns(query=pl.Series(list(queries)).gather(expected["query"])))
    assert len(manifest["files"]) == 3
    counts = [manifest["counts"][name] for name in ("queries", "popular", "unknown_items", "unknown_filter_ids")]
    assert counts == [9003, 2, 2, 1]


def test_a_list_per_user_hides_all_they_bought_and_a_rerun_replaces_it_whole(score, quick_cli, planted_run, tmp_path):
    lists, _ = score(planted_run, "-k", 90, "--set", "score.recent_items=2")
    bought = basket_log().select(query="user", item="item").unique()
    assert lists.join(bought, on=["query", "item"]).is_empty()
    sizes = {user: min(90, 96 - count) for user, count in bought["query"].value_counts().rows()}
    assert dict(lists.group_by("query").agg(pl.n_unique("item")).rows()) == sizes

    assert (
        "--overwrite" in quick_cli("score", planted_run, "--out", tmp_path / "lists", "--per", "item", status=2).stderr
    )
    bought.select(query="item", item="item").unique().write_parquet(queries := tmp_path / "queries.parquet")
    lists, manifest = score(planted_run, "--queries", queries, "-k", 3, "--index", "ann", "--overwrite")
    assert manifest["index"] == {
        "kind": "ann",
        "probes": 1,
        "cells": 1,
        "depth": 32,
        "recall": 1,
        "sampled_queries": 96,
    }
    assert manifest["retrieval"]["approximate"] == 1
    assert len(lists) == 96 * 3
    assert all(query != item and group_of(query) == group_of(item) for query, item in lists["query", "item"].rows())


def test_a_log_with_no_users_is_scored_per_item_with_exact_integer_ids(score, tmp_path):
    ids = [2**53, 2**53 + 1, 5]
    distrec.fit(pl.DataFrame({"basket": 1, "item": ids}), epochs=1, out=tmp_path / "run")
    lists, _ = score(tmp_path / "run", address="local")
    assert sorted(lists["query", "item"].rows()) == sorted((a, b) for a in ids for b in ids if a != b)


def test_more_workers_than_the_cluster_has_ends_after_a_bounded_wait(cli, ray_address, planted_run, tmp_path):
    options = ["--address", ray_address, "--workers", 5, "--set", "cluster.wait_seconds=1"]
    message = cli("score", planted_run, "--out", tmp_path / "lists", *options, status=2).stderr
    assert "5 CPU workers" in message
    assert "3 CPUs" in message
    assert not (tmp_path / "lists").exists()


def test_a_history_log_is_prepared_trained_on_two_workers_and_scored_with_new_items(
    score, cli, quick_cli, ray_address, tmp_path
):
    basket_log().drop("basket").write_csv(tmp_path / "log.csv")
    assert "Read 5,276 rows" in quick_cli("prepare", tmp_path / "log.csv", "--out", f"file://{tmp_path}/run").stdout
    small = ["--set=vectors.epochs=3", "--set=model.dim=16", "--set=model.hidden=16", "--set=model.window=6"]
    small += ["--set=train.batch_size=128", "--set=train.second_stage=false"]
    output = cli(
        "train", "--out", tmp_path / "run", "--epochs", 3, "--workers", 2, "--address", ray_address, *small
    ).stdout
    assert all(words in output for words in ("CBOW item vectors on 2 CPU workers", "mdn on 2 CPU workers", "f1@20"))

    quick_cli("export-vectors", tmp_path / "run", "--out", tmp_path / "vectors.parquet")
    twin = pl.read_parquet(tmp_path / "vectors.parquet").filter(item="g3-00").with_columns(item=pl.lit("g3-new"))
    twin.write_parquet(tmp_path / "new.parquet")
    lists, manifest = score(tmp_path / "run", "--vectors", tmp_path / "new.parquet", "--keep-seen", "-k", 13)
    assert set(lists.filter(item="g3-new")["query"]) == {f"u{user}" for user in range(3, 200, 8)}
    assert all(group_of(item) == int(user[1:]) % 8 for user, item in lists.filter(rank=1)["query", "item"].rows())
    assert manifest["retrieval"] == {"proved": 0, "approximate": 0, "scanned": 1}  # the cheaper, for so few items


def test_what_a_user_rated_low_is_not_learned_but_still_counts_as_seen(score, tmp_path):
    rows = [("fan", "a", 5), ("fan", "b", 5), ("fan", "c", 5), ("mixed", "a", 5), ("mixed", "b", 1), ("sour", "a", 1)]
    log = pl.DataFrame(rows, schema=["user", "item", "rating"], orient="row")
    distrec.fit(log, epochs=1, out=tmp_path / "run", settings={"data.min_rating": 4})
    lists, _ = score(tmp_path / "run", address="local")
    expected = [("mixed", "c", "model"), ("sour", "b", "popular"), ("sour", "c", "popular")]
    assert lists["query", "item", "source"].rows() == expected
