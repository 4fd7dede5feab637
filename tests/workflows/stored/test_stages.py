"""Stored runs that kept every later stage answer each kind of question as their release did."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.workflows.stored.answers import STAGES, answers, with_evaluated_model_as_final
from tests.workflows.stored.archives import unpacked

TOLERANCE = 1e-3


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("stages-*.xz")), ids=lambda file: file.name)
def stored(request, tmp_path_factory):
    return unpacked(request.param, tmp_path_factory.mktemp("stages"))


def assert_same(now, then):
    """Items whose scores tie may change places, or one may take the other's place at the end of a list."""
    then = then.select(now.columns).cast(now.schema)
    if "rank" in now:
        both = then.join(now, on=["query", "item"], how="left", suffix="_now")
        last = pl.col("score").min().over("query")
        assert both.filter((pl.col("score_now").fill_null(last) - pl.col("score")).abs() > TOLERANCE).is_empty()
        now, then = now.drop("item"), then.drop("item")
    assert_frame_equal(now, then, abs_tol=TOLERANCE)


def assert_mostly_same(now, then, items):
    """An evaluated model no longer reads or counts the items that were first sold after its cut."""
    then = then.join(items.filter(pl.col("count") > 0), on="item", how="semi")
    assert len(now.join(then.select(now.columns).cast(now.schema), on=["query", "item"])) >= 0.9 * len(then)


@pytest.mark.parametrize("phase", ["final", "evaluated"])
@pytest.mark.parametrize("name", STAGES)
def test_a_model_answers_as_it_did_then(stored, name, phase, subtests):
    run = stored / name
    then = pl.read_parquet(run / f"answers-{phase}.parquet")
    now = answers(run if phase == "final" else with_evaluated_model_as_final(run))
    assert set(now) == set(then["question"])
    for question, frame in now.items():
        with subtests.test(question):
            if phase == "evaluated" and question.partition(",")[0] in ("next", "new", "again"):
                assert_mostly_same(
                    frame, then.filter(question=question), pl.read_parquet(run / "evaluated/items.parquet")
                )
            else:
                assert_same(frame, then.filter(question=question))
