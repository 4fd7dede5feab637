import random
from collections import Counter
from datetime import datetime, timedelta
from functools import partial

import polars as pl
import pytest

from distrec import InputError
from distrec.data.preparing.hashing import stable_hash
from distrec.data.schema import SLICES
from distrec.data.shards import read_all
from tests.data.preparing.contents import contents
from tests.data.preparing.runs import model_input, prepared_in, rows_in, user_queries
from tests.planted import basket_log


@pytest.fixture
def prepare(tmp_path):
    return partial(prepared_in, tmp_path)


def frame(*rows, columns=("basket", "item", "time")):
    return pl.DataFrame(rows, schema=columns, orient="row")


def test_slices_follow_time_and_hold_every_basket_once(prepare):
    log = basket_log()
    prepared = prepare(log, test_share=0.1)
    baskets = [sorted(items) for items in log.group_by("basket", maintain_order=True).agg("item")["item"]]
    train, ranker, validation, test = ([sorted(row) for row in rows_in(prepared, name)] for name in SLICES)
    for found in (train + ranker, validation, test):
        assert sorted(found) == sorted(baskets[: len(found)])
        baskets = baskets[len(found) :]
    assert baskets == []
    assert 0 <= len(log) // 10 - prepared.manifest["slices"]["test"]["rows"] < 5


def test_held_out_slices_are_capped_even_when_all_times_tie(prepare):
    slices = prepare(basket_log().with_columns(time=datetime(2024, 1, 1)), max_held_out=40).manifest["slices"]
    assert all(35 < slices[name]["rows"] <= 40 for name in SLICES[2:])
    assert 0 < slices["ranker"]["rows"] < 80  # a sample


def test_the_ranker_slice_samples_the_latest_of_the_train_period(prepare):
    log = pl.DataFrame({"basket": range(6000)}).with_columns(
        item=pl.concat_list("basket", -1), time=pl.col("basket") + 1000
    )
    prepared = prepare(log.explode("item"), ranker_share=0.03, max_basket_share=1)
    train, ranker = (sorted(map(max, rows_in(prepared, name))) for name in SLICES[:2])
    assert len(ranker) == pytest.approx(180, rel=0.2)
    assert 5400 - 6 * 180 <= ranker[0] < 4400 and ranker[-1] > 5300
    assert sorted(train + ranker) == list(range(5400))


def test_row_order_repeats_and_partitioning_change_nothing(prepare):
    log = basket_log(400)
    expected = model_input(prepare(log, max_basket=4))
    assert model_input(prepare(log.sample(fraction=1, shuffle=True, seed=1), max_basket=4)) == expected
    assert model_input(prepare(pl.concat([log, log]), max_basket=4)) == expected
    in_parts = prepare(log, max_basket=4, shard_rows=300)
    assert len(in_parts.shards("train")) == 5
    assert model_input(in_parts) == expected
    assert {user: sorted(items) for user, items in user_queries(in_parts).items()} == {
        user: sorted(items) for user, items in log.group_by("user").agg("item").rows()
    }


@pytest.mark.parametrize(
    ("unit", "settings"),
    [
        ("baskets", {"min_count": 3}),
        ("baskets", {"protocol": "atem-paper", "min_count": 3}),
        ("histories", {}),
        ("histories", {"protocol": "mdn-paper", "last_events": 4}),
    ],
)
def test_the_number_of_lanes_changes_no_byte(prepare, tmp_path, unit, settings):
    log, files = basket_log(400), [tmp_path / f"{number}.parquet" for number in range(4)]
    for file, rows in zip(files, [log[:500], log[:0], log[400:900], log[900:]], strict=True):
        rows.write_parquet(file)
    one, *others = (contents(prepare(files, unit, tasks, shard_rows=280, **settings).manifest) for tasks in (1, 4, 9))
    assert len(one["manifest.json"]["slices"]["train"]["shards"]) > 4
    assert others == [one, one]


def test_a_basket_is_in_time_order_with_ties_in_file_order_and_no_repeats(prepare):
    times = [1700000003, 1700000001, 1700000002, 1700000002, 1700000004]
    prepared = prepare(frame(*zip("bbbbb", "DAZBA", times, strict=True)))
    assert rows_in(prepared, "train") == [["A", "Z", "B", "D"]]
    assert prepared.manifest["dropped"] == {"repeat an item within a basket": 1}


def test_nothing_from_after_the_cut_reaches_the_train_vocabulary(prepare):
    log = basket_log().drop("user")
    late = log["time"].max()
    extra = frame(
        ("straddles", "early-row", log["time"].min()), ("straddles", "late-row", late), ("b1499", "new", late)
    )
    prepared = prepare(pl.concat([log, extra]))
    known, everything = prepared.train_vocabulary(), prepared.full_vocabulary()
    assert everything.ids.to_list() == [*known.ids, "early-row", "late-row", "new"]
    assert ["early-row", "late-row"] in rows_in(prepared, "test")
    counted = pl.Series([item for row in rows_in(prepared, "train") for item in row]).value_counts()
    assert dict(zip(known.ids, known.counts, strict=True)) == dict(counted.rows())


def test_stray_dates_do_not_move_the_cut(prepare):
    log = basket_log().drop("user")
    strays = frame(*[("stray", item, log["time"].max() + timedelta(days=365)) for item in "abc"])
    test = prepare(pl.concat([log, strays])).manifest["slices"]["test"]
    assert log["time"].min() < datetime.fromisoformat(test["from"]) < log["time"].max()
    assert test["groups"] > 50


@pytest.mark.parametrize("time", [None, pl.int_range(pl.len()).over("basket")])
def test_without_real_times_the_cut_is_by_hash_and_fair_to_basket_sizes(prepare, time):
    log = basket_log(4000).select("basket", "item", *([] if time is None else [time.alias("time")]))
    manifest = prepare(log).manifest
    assert manifest["cut_by"] == "hash"
    assert manifest["slices"]["test"]["rows"] / manifest["slices"]["test"]["groups"] == pytest.approx(3.5, abs=0.25)


def test_a_huge_basket_is_capped_to_its_latest_items_and_reported(prepare):
    huge = pl.DataFrame({"basket": "huge", "item": [f"x{n}" for n in range(50_000)], "time": range(10, 50_010)})
    small = basket_log(1000).select("basket", "item", pl.col("time").dt.epoch("s"))
    prepared = prepare(pl.concat([huge, small]))
    assert max(rows_in(prepared, "train"), key=len) == [f"x{n}" for n in range(49_800, 50_000)]
    assert prepared.manifest["dropped"] == {"go past 200 items in a basket (data.max_basket)": 49_800}


def test_guests_make_baskets_but_never_a_user_and_gaps_are_counted(prepare):
    rows = [("1", None, "a"), ("1", None, "b"), ("2", None, "c"), ("2", None, "d"), ("3", "u", "a"), ("3", "u", None)]
    prepared = prepare(frame(*rows, (None, "u", "b"), columns=("basket", "user", "item")))
    assert sorted(rows_in(prepared, "train")) == [["a", "b"], ["c", "d"]]
    assert user_queries(prepared) == {"u": ["a", "b"]}
    assert prepared.manifest["dropped"] == {"have no item": 1, "have no basket": 1}


def test_every_item_is_kept_unless_min_count_says_otherwise(prepare):
    log = frame(("1", "a", 5), ("1", "b", 5), ("1", "rare", 5), ("2", "a", 6), ("2", "b", 6), ("3", "alone", 7))
    assert prepare(log).full_vocabulary().ids.to_list() == ["a", "b", "alone", "rare"]
    filtered = prepare(log, min_count=2)
    assert rows_in(filtered, "train") == [["a", "b"], ["a", "b"]]
    assert list(filtered.manifest["dropped"].values()) == [2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [([("1", "a", 5), ("2", "b", 5)], "nothing to learn from"), ([("1", None, 5), (None, "b", 5)], "1 have no item")],
)
def test_a_log_with_nothing_to_learn_is_refused(prepare, rows, message):
    with pytest.raises(InputError, match=message):
        prepare(frame(*rows))


def test_with_no_times_a_capped_basket_keeps_its_last_rows(prepare):
    log = pl.DataFrame({"basket": 1, "item": range(30)})
    assert rows_in(prepare(log, max_basket=10), "train") == [list(range(20, 30))]


def test_an_order_number_that_starts_at_one_is_a_time_and_not_a_position(prepare):
    once = [(f"b{user}", f"u{user}", item, 1) for user in range(50) for item in "ab"]
    prepared = prepare(
        frame(("2nd", "u0", "c", 2), ("2nd", "u0", "d", 2), *once, columns=("basket", "user", "item", "time"))
    )
    assert (prepared.manifest["cut_by"], user_queries(prepared)["u0"]) == ("time", ["a", "b", "c", "d"])


def test_histories_are_stored_once_in_time_order_and_cut_in_time(prepare):
    log = basket_log().select("user", "item", time=pl.int_range(pl.len()) + 1000)
    prepared = prepare(
        pl.concat([log, log]).sample(fraction=1, shuffle=True, seed=0), "histories", shard_rows=3000, ranker_share=0
    )
    assert prepared.manifest["dropped"] == {"repeat an earlier row's item and time": len(log)}
    slices = prepared.manifest["slices"]
    cuts = [0, *(int(slices[name]["from"]) for name in SLICES[2:]), 10**9]
    for name, start, stop in zip(("train", *SLICES[2:]), cuts, cuts[1:], strict=False):
        so_far = log.filter(pl.col("time") < stop).group_by("user").agg("item", earlier=(pl.col("time") < start).sum())
        expected = [(items, earlier) for _, items, earlier in so_far.rows() if len(items) > max(earlier, 1)]
        starts = read_all(prepared.shards(name)).starts.tolist()
        assert sorted(zip(rows_in(prepared, name), starts, strict=True)) == sorted(expected)


def test_a_very_long_history_trains_on_its_latest_events_but_all_count_as_seen(prepare):
    prepared = prepare(pl.DataFrame({"user": "u", "item": range(15)}), "histories", max_history=4)
    assert rows_in(prepared, "train") == [[11, 12, 13, 14]]
    assert user_queries(prepared) == {"u": list(range(15))}


def test_the_papers_protocol_keeps_the_last_15_events_and_splits_users_80_10_10(prepare):
    rows = [
        (user, 1000 * user + n, 10**6 + 100 * user + n) for user in range(120) for n in range(14 if user < 20 else 18)
    ]
    prepared = prepare(frame(*rows, columns=("user", "item", "time")), "histories", protocol="mdn-paper", future=5)
    assert [prepared.manifest["slices"][name]["instances"] for name in SLICES] == [80, 0, 10, 10]
    assert sorted(rows_in(prepared, *SLICES)) == [[1000 * user + n for n in range(3, 18)] for user in range(20, 120)]
    assert min(row[0] for row in rows_in(prepared, "test")) < 90_000  # users are not held out by time
    assert read_all(prepared.shards("test")).instances().to_lists() == [[10]] * 10


def dated_baskets():
    """400 baskets over 90 days, many of one item or with rare ones, and two that are dated years later."""
    rng, first = random.Random(0), datetime(2021, 1, 1)
    days = [rng.randrange(90) for _ in range(398)] + [800, 900]
    items = [sorted({int(80 * rng.random() ** 2) for _ in range(rng.randint(1, 5))}) for _ in range(398)] + [[0, 1]] * 2
    return {f"b{n}": (first + timedelta(day), basket) for n, (day, basket) in enumerate(zip(days, items, strict=True))}


@pytest.mark.parametrize(
    ("settings", "most_validation_rows"),
    [({"max_held_out": 20, "shard_rows": 300}, 20), ({"min_count": 8, "validation_share": 0.3}, None)],
)
def test_the_atem_protocol_agrees_with_a_brute_force_reference(prepare, settings, most_validation_rows):
    baskets = dated_baskets()
    rows = [(name, item, time) for name, (time, items) in baskets.items() for item in items]
    counts = Counter(item for _, item, _ in rows)
    common = {
        name: [item for item in items if counts[item] >= settings.get("min_count", 1)]
        for name, (_, items) in baskets.items()
    }
    kept = {name: items for name, items in common.items() if len(items) > 1}
    end = max(baskets[name][0] for name in kept if baskets[name][0].year == 2021)
    recent = [name for name in kept if end - timedelta(30) < baskets[name][0] <= end]
    recent.sort(key=lambda name: stable_hash(pl.Series([name])).item(), reverse=True)
    test, validation = recent[: len(recent) // 5], []
    room = most_validation_rows or sum(len(kept[name]) for name in test)
    for name in recent[len(test) :]:
        if (room := room - len(kept[name])) >= 0:
            validation.append(name)
    expected = {"train": set(kept) - {*test, *validation}, "ranker": [], "validation": validation, "test": test}

    prepared = prepare(frame(*rows), protocol="atem-paper", **settings)
    assert len(test) > 10
    for name in SLICES:
        assert sorted(rows_in(prepared, name)) == sorted(kept[basket] for basket in expected[name])
    assert set(prepared.train_vocabulary().ids) == {item for name in expected["train"] for item in kept[name]}
    manifest = prepared.manifest
    alone = sum(len(items) == 1 for items in common.values())
    assert manifest["dropped"]["are alone in their basket (data.protocol)"] == alone
    assert sum(manifest["dropped"].values()) == len(rows) - sum(map(len, kept.values()))
    assert manifest["cut_by"] == "hash"
    assert {manifest["last_time"], *(summary["from"] for summary in manifest["slices"].values())} == {None}


@pytest.mark.parametrize(
    ("unit", "change", "message"),
    [
        ("histories", pl.all(), "cuts baskets, not histories"),
        ("baskets", pl.exclude("time"), "has no dates"),
        ("baskets", ["basket", "item", pl.col("time").dt.epoch("d")], "%s for seconds"),
        ("baskets", [pl.int_range(pl.len()).alias("basket"), "item", "time"], "are alone in their basket"),
    ],
)
def test_the_atem_protocol_needs_baskets_with_dates(prepare, unit, change, message):
    with pytest.raises(InputError, match=message):
        prepare(basket_log(20).select(change), unit, protocol="atem-paper")


@pytest.mark.parametrize("unit", ["baskets", "histories"])
def test_positions_within_baskets_never_interleave_a_users_baskets(prepare, unit):
    rows = [("b1", "u", "x", 2), ("b1", "u", "a", 1), ("b0", "u", "a", 1), ("b0", "u", "y", 2)]
    prepared = prepare(frame(*rows, columns=("basket", "user", "item", "time")), unit)
    assert user_queries(prepared) == {"u": ["a", "x", "a", "y"]}
    assert sorted(rows_in(prepared, "train")) == (
        [["a", "x"], ["a", "y"]] if unit == "baskets" else [["a", "x", "a", "y"]]
    )
