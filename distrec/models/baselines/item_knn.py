"""Item-kNN: the cosine between two items' sets of baskets or users, shrunk where they are rare."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from distrec.models.baselines.base import Choose, Corpus, choices
from distrec.models.baselines.linear import LinearSettings, NeighbourModel
from distrec.models.baselines.pairs import strongest, together
from distrec.runtime.settings import setting
from distrec.sparse.matrices import rows_of


@dataclass(frozen=True)
class ItemKnnSettings(LinearSettings):
    shrink: float | None = setting(None, "Added to each item's count in the cosine. Unset: tuned.", ge=0, le=1e9)
    neighbours: int = setting(500, "The most neighbours that an item keeps.", ge=1)


class ItemKnn(NeighbourModel):
    Settings = ItemKnnSettings

    @classmethod
    def fit(cls, settings: ItemKnnSettings, corpus: Corpus, choose: Choose) -> Self:
        holders = np.asarray(sum(matrix.sum(0) for matrix in corpus.matrices()))

        def cosines(shrink: float) -> csr_array:
            norms = np.sqrt(holders + shrink)
            return strongest(
                together(corpus),
                lambda items, pairs: pairs.data / (norms[items][rows_of(pairs)] * norms[pairs.indices]),
                settings.neighbours,
            )

        fitted = (cls(replace(settings, shrink=value), cosines(value)) for value in choices(settings.shrink, 5.0, 50.0))
        return choose(variant for model in fitted for variant in model.with_each_recency(settings.recency, corpus))
