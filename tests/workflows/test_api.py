import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import distrec
from distrec import InputError
from tests.planted import GROUP_SIZE, GROUPS, basket_log, item

CATALOG = [item(group, number) for group in range(GROUPS) for number in range(GROUP_SIZE)]
QUICK = {"epochs": 1, "settings": {"model.dim": 4, "customers.cuts": 2}}
some_ids = st.lists(st.sampled_from([*CATALOG, "NEW"]), max_size=80)


@pytest.fixture(scope="module")
def model(planted_run):
    return distrec.load(planted_run)


@given(st.lists(some_ids, max_size=4), st.integers(1, 120), st.none() | some_ids, st.none() | some_ids, st.booleans())
def test_lists_equal_brute_force_under_every_filter(model, planted_run, queries, k, allow, deny, keep_seen):
    """The reference reads the bundle's files, and shares no code with the package."""
    weights = load_file(planted_run / "final" / "weights.safetensors")
    ids, counts = pl.read_parquet(planted_run / "final" / "items.parquet").to_dict(as_series=False).values()
    eligible = set(ids) & set(ids if allow is None else allow) - set(deny or [])
    if not eligible:
        with pytest.raises(InputError, match="allow"):
            model.recommend(queries, k, allow=allow, deny=deny)
        return
    lists = model.recommend(queries, k, keep_seen=keep_seen, allow=allow, deny=deny)
    for number, query in enumerate(queries):
        scores = np.array(counts, dtype=float)
        if known := [ids.index(id_) for id_ in set(query) - {"NEW"}]:
            embeddings = weights["tables.input"][known].astype(float)
            attention = np.exp(embeddings @ weights["attention"])
            scores = weights["tables.output"] @ np.append(attention @ embeddings / attention.sum(), 1)
        wanted = eligible if keep_seen else eligible - set(query)
        expected = [ids[code] for code in np.argsort(-scores, kind="stable") if ids[code] in wanted][:k]
        assert lists.filter(query=number)["item"].to_list() == expected


@pytest.mark.parametrize(
    "ids",
    [
        pl.Series(["007", "07", "7", "85123A", " pad", "=1+1", "[red]é"]),
        pl.Series([2**53, 2**53 + 1, -1]),
        pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
    ],
)
def test_ids_come_out_as_they_went_in_and_one_basket_of_all_items_trains(ids):
    model = distrec.fit(pl.DataFrame({"basket": 1, "item": ids}), **QUICK)
    listed = model.recommend([[ids[0]]], k=10)["item"]
    assert (listed.dtype, sorted(listed)) == (ids.dtype, sorted(ids[1:]))
    assert model.recommend([[str(ids[0])], [f"0{ids[0]}"]], k=1)["source"].to_list() == ["model", "popular"]


def test_the_same_seed_gives_the_same_model_from_a_frame_or_a_file(planted_csv):
    log = basket_log().rename({"item": "sku"}).to_pandas()
    from_frame, from_file = distrec.fit(log, item_col="sku", **QUICK), distrec.fit(planted_csv, **QUICK)
    assert_frame_equal(from_frame.recommend([["g0-00"]]), from_file.recommend([["g0-00"]]), check_exact=True)
    other_seed = distrec.fit(planted_csv, seed=1, **QUICK)
    assert not other_seed.recommend([["g0-00"]]).equals(from_file.recommend([["g0-00"]]))


def test_items_first_sold_after_the_cut_are_recommended_by_the_final_model():
    log = basket_log().drop("user")
    late = [(f"late{n}", sold, log["time"].max()) for n in range(25) for sold in ("torch", "batteries")]
    model = distrec.fit(pl.concat([log, pl.DataFrame(late, schema=log.schema, orient="row")]), epochs=3)
    assert model.recommend([["torch"]], k=1)["item"].item() == "batteries"


def test_an_item_that_reaches_min_count_only_after_the_cut_joins_the_final_model():
    log = basket_log().drop("user")
    rows = [("b0", "slow", log["time"].min()), ("b1499", "slow", log["time"].max())]
    log = pl.concat([log, pl.DataFrame(rows, schema=log.schema, orient="row")])
    model = distrec.fit(log, epochs=1, settings={"data.min_count": 2})
    assert model.recommend([["slow"]], k=1)["source"].item() == "model"


def test_event_types_and_ratings_filter_the_log(tmp_path):
    rows = [
        "user;item;Action;rating",
        "u;a;click;4,5",
        "u;b;CLICK;4",
        "u;c;view;5",
        "u;d;click;3,5",
        "u;e;buy;5",
        "u;f;buy;",
    ]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    filters = {"log.event_col": "action", "data.events": "click,buy", "data.min_rating": 4}
    model = distrec.fit(tmp_path / "log.csv", epochs=1, settings=filters)
    assert sorted(model.recommend([[]])["item"]) == ["a", "b", "e"]
    with pytest.raises(InputError, match="6 have an event type other than 2"):
        distrec.fit(tmp_path / "log.csv", settings={"data.events": 2})
    with pytest.raises(InputError, match=r"--set log\.event_col"):
        distrec.fit(pl.DataFrame({"user": "u", "item": ["a", "b"]}), settings={"data.events": 2})


def test_a_run_beside_its_log_is_no_part_of_the_log_and_others_can_read_it(planted_csv, tmp_path):
    shutil.copy(planted_csv, tmp_path)
    first, again = (distrec.fit(tmp_path, out=tmp_path / "run", **QUICK) for _ in range(2))
    assert_frame_equal(first.recommend([["g0-00"]]), again.recommend([["g0-00"]]))
    assert len({file.stat().st_mode for file in (tmp_path / "run" / "final").iterdir()}) == 1


def test_a_users_own_report_is_never_removed(planted_csv, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"report\.html was not written by distrec"):
        distrec.fit(planted_csv, out=tmp_path, overwrite=True, **QUICK)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_diverging_run_saves_no_model(planted_csv, tmp_path):
    with pytest.raises(distrec.TrainingError, match="learning_rate"):
        distrec.fit(planted_csv, out=tmp_path, settings={"train.learning_rate": 1e30})
    with pytest.raises(InputError, match="no trained model"):
        distrec.load(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queries": ["g0-00"]}, "must be a list of item ids"),
        ({"queries": [[1.5]]}, "text or an integer"),
        ({"queries": [pl.DataFrame({"item": ["g0-00"]}).to_pandas()]}, "not a table"),
        ({"queries": pl.DataFrame({"item": ["g0-00"]})}, "no query column"),
        ({"queries": [[]], "deny": pl.DataFrame({"user": 0, "item": ["g0-00"]})}, "Give users too"),
        ({"queries": [[]], "k": 0}, "k must be between"),
        ({"queries": [[]], "deny": "g0-00"}, "deny must be a list"),
    ],
)
def test_a_wrong_call_is_explained(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.recommend(**arguments)


@pytest.mark.parametrize("name", ["weights.safetensors", "items.parquet"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: bytes(len(data))], ids=["cut", "zeroed"])
def test_a_damaged_bundle_is_named(planted_run, tmp_path, name, damage):
    (tmp_path / "final").mkdir()
    for file in (planted_run / "final").iterdir():
        (tmp_path / "final" / file.name).write_bytes(
            damage(file.read_bytes()) if file.name == name else file.read_bytes()
        )
    with pytest.raises(InputError, match="damaged"):
        distrec.load(tmp_path)
