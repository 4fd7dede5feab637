"""The search that a large catalog's model brings for single queries."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch
from torch.nn.functional import normalize

import distrec
from distrec.data.prepared import Prepared
from distrec.models.atem.mix import VECTORS, AtemMix
from distrec.recommend.bundle import Bundle
from distrec.runtime.location import Location
from distrec.training import approximation

GROUPS, SIZE, BASKET, DIM = 1200, 10, 5, 64


def test_places_that_only_fill_a_list_up_do_not_force_an_exact_search(monkeypatch, tmp_path):
    """Five items belong with a cart, and nothing says which should take the other fifteen places."""
    monkeypatch.setattr(approximation, "AUTO_ITEMS", GROUPS * SIZE)
    log = pl.DataFrame({"item": np.tile(np.arange(GROUPS * SIZE), 2)}).with_columns(basket=pl.row_index() // BASKET)
    distrec.fit(log, model="popular", settings={"data.min_count": 1}, out=tmp_path)
    prepared = Prepared.open(Location.parse(tmp_path / "prepared"))
    vocabulary = prepared.full_vocabulary()
    model = AtemMix.untrained(AtemMix.Settings(dim=DIM), vocabulary.counts, seed=0)
    directions = normalize(torch.randn(GROUPS, DIM, generator=torch.Generator().manual_seed(0)))
    model.tables[VECTORS] += 5 * directions[vocabulary.ids.to_numpy() // SIZE]

    bundle = approximation.with_approximation(Bundle("atem-mix", model, vocabulary).indexed(), prepared)
    assert bundle.approximation.probes <= len(bundle.ivf) / 10
    carts = [range(group * SIZE, group * SIZE + BASKET) for group in range(200)]
    found, exact = (distrec.Recommender(each) for each in (bundle, replace(bundle, approximation=None)))
    lists = found.recommend(carts, k=SIZE - BASKET)
    assert (lists["item"] // SIZE == lists["query"]).mean() > 0.95
    assert not found.recommend(carts, k=20)["item"].equals(exact.recommend(carts, k=20)["item"])
