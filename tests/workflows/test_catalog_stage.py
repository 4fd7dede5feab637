"""A catalog, rules and vectors beside a log, as other programs wrote them."""

import numpy as np
import polars as pl
import pytest

from distrec.data.reading.id_tables import read_id_table
from distrec.data.reading.log import LogSettings
from distrec.data.vocabulary import Vocabulary
from distrec.recommend.eligible import codes_of
from distrec.runtime.console import Console
from distrec.workflows.catalog import CatalogSource
from distrec.workflows.config import Config
from distrec.workflows.prepare import prepare
from distrec.workflows.run import open_run

RNG = np.random.default_rng(0)
LOG = pl.DataFrame({"basket": np.arange(3000) // 3, "item": (101 + 40 * RNG.random(3000) ** 2).astype(int)})
ITEMS = LOG.group_by("item").len("sold").sort("item").with_columns(weight=RNG.random(40))


def manifest_of(folder, items, **settings):
    items.write_csv(folder / "items.csv")
    config = Config.read(overrides={"catalog.file": str(folder / "items.csv")} | settings)
    with open_run(folder / "run", config, Console.for_library(False)) as run:
        return CatalogSource(run, prepare(run, LOG)).make().manifest


@pytest.mark.parametrize(
    "column",
    [{"x": pl.col("sold") * 3}, {"revenue": pl.col("sold") * (0.5 + pl.col("weight"))}, {"x": 1 / pl.col("sold")}],
)
def test_a_column_that_tracks_the_logs_counts_is_left_out_and_named(tmp_path, column):
    manifest = manifest_of(tmp_path, ITEMS.with_columns(**column).drop("sold"))
    assert manifest["features"] == {"weight": "number"}
    assert f"{next(iter(column))!r} tracks the log's own counts" in manifest["notes"][0]


def test_unless_it_is_asked_for(tmp_path):
    assert manifest_of(tmp_path, ITEMS, **{"catalog.features": "sold"})["features"] == {"sold": "number"}


@pytest.mark.parametrize("spelling", ["0{}", "{}.0"])
def test_a_catalogs_ids_take_the_logs_spelling(tmp_path, spelling):
    manifest = manifest_of(tmp_path, ITEMS.select(pl.format(spelling, "item"), "weight"))
    (note,) = manifest["notes"]
    assert note.startswith("40 ids") and "as the log spells them" in note


@pytest.mark.parametrize("sign", [" ", ",", "; "])
def test_bare_numbers_are_a_vector_and_a_guarded_minus_is_a_number(tmp_path, sign):
    vectors = [sign.join(f"{each:.3f}" for each in row) for row in RNG.normal(size=(40, 4))]
    items = ITEMS.select("item", emb=pl.Series(vectors), margin=pl.format("'-{}", "weight"))
    assert manifest_of(tmp_path, items)["features"] == {"emb": "vector", "margin": "number"}


def test_a_rules_keys_and_items_bind_however_they_are_spelled(tmp_path):
    (tmp_path / "deny.csv").write_text("customer_id,product_id\n501.0,0121\n502.0,0129\n,0132\n")
    table = read_id_table(str(tmp_path / "deny.csv"), "deny", LogSettings(), tmp_path, [], {})
    assert table.binds(pl.DataFrame({"user": [501, 502, 503]})).to_list() == [True, True, False]
    assert codes_of(Vocabulary(pl.Series([132, 129, 121]), np.ones(3)), table.rows["item"]).tolist() == [2, 1, 0]
