"""The search that a large catalog's model brings for single queries."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from torch.nn.functional import normalize

import distrec
from distrec.data.prepared import Prepared
from distrec.models.atem.mix import VECTORS, AtemMix
from distrec.recommend.bundle import Bundle
from distrec.runtime.location import Location
from distrec.training import approximation

ITEMS, BASKET, DIM = 12_000, 5, 64


@pytest.mark.parametrize("size", [10, 40])
def test_served_lists_find_the_exact_top_20_however_unlikely_its_last_items(monkeypatch, tmp_path, size):
    """In a group of 10, five items belong with a cart, and the other fifteen places lie anywhere in the catalog."""
    groups = ITEMS // size
    monkeypatch.setattr(approximation, "AUTO_ITEMS", ITEMS)
    log = pl.DataFrame({"item": np.tile(np.arange(ITEMS), 2)}).with_columns(basket=pl.row_index() // BASKET)
    distrec.fit(log, model="popular", settings={"data.min_count": 1}, out=tmp_path)
    prepared = Prepared.open(Location.parse(tmp_path / "prepared"))
    vocabulary = prepared.full_vocabulary()
    model = AtemMix.untrained(AtemMix.Settings(dim=DIM), vocabulary.counts, seed=0)
    directions = normalize(torch.randn(groups, DIM, generator=torch.Generator().manual_seed(0)))
    model.tables[VECTORS] += 5 * directions[vocabulary.ids.to_numpy() // size]

    bundle = approximation.with_approximation(Bundle("atem-mix", model, vocabulary).indexed(), prepared)
    assert size == 10 or bundle.approximation.probes <= len(bundle.ivf) / 4
    carts = [range(group * size, group * size + BASKET) for group in range(200)]
    found, exact = (
        distrec.Recommender(each).recommend(carts, k=20) for each in (bundle, replace(bundle, approximation=None))
    )
    assert len(found.join(exact, on=["query", "item"])) >= 0.95 * len(exact)
