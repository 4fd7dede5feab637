"""The baseline for items with no events: the sum of their squared TF-IDF cosines with the context's items."""

import numpy as np
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints
from distrec.data.schema import HISTORIES
from distrec.recommend.bundle import Bundle
from distrec.retrieval.sparse import best_of
from distrec.sparse.matrices import as_matrix, largest, only, product, with_values

TF_IDF = "tf-idf"
_LATEST, _FADING, _HOLDERS_A_TOKEN = 20, 0.7, 5000


class ContentBaseline:
    def __init__(self, bundle: Bundle) -> None:
        assert bundle.store.content
        self._tokens, self._fading = bundle.store.content.tokens, _FADING if bundle.model.reads == HISTORIES else 1.0
        holders = self._tokens.T.tocsr()
        self._holders = largest(only(holders, holders.indices >= bundle.trained_items), _HOLDERS_A_TOKEN)

    def top_k(self, requests: QueryBatch, k: int) -> Ints:
        return best_of(self._scores(requests), k, np.empty(0, dtype=bool), requests.exclude).items

    def _scores(self, requests: QueryBatch) -> csr_array:
        read = requests.context.last(_LATEST)
        items, places = np.unique(read.values, return_inverse=True)
        cosines = product(self._tokens[items], self._holders)
        weights = self._fading ** (read.lengths[read.rows] - 1 - read.positions)
        return product(as_matrix(read.with_values(places), len(items), weights), with_values(cosines, cosines.data**2))
