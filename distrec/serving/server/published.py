"""A run's finished lists, by query."""

from functools import lru_cache
from typing import Self

import numpy as np
import polars as pl

from distrec.data.schema import ARM, QUERY, RANK
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.recommend.eligible import MAX_K
from distrec.runtime.artifacts import Manifest
from distrec.runtime.run_layout import LISTS, PART
from distrec.serving.experiment import Split

_OPEN_PARTS = 64


class PublishedLists:
    """Memory holds the queries' ids, and the parts that were asked for lately."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.kind, self._files = manifest, manifest["list"], []
        self.k = min(manifest["settings"]["k"], MAX_K)
        self.split = Split(**split) if (split := manifest.content.get("experiment")) else None
        for name in manifest.names(PART):
            with manifest.file(name).open() as source:
                self._files.append(source.read_buffer())  # mapped, so that it outlasts a version that is pruned
        ids = [pl.read_parquet(file.to_pybytes(), columns=[QUERY])[QUERY].unique() for file in self._files]
        self._parts = np.repeat(np.arange(len(ids)), [len(each) for each in ids])
        self._queries = Vocabulary(pl.concat(ids), self._parts)
        self._part = lru_cache(_OPEN_PARTS)(lambda number: pl.read_parquet(self._files[number].to_pybytes()))

    @classmethod
    def of_users(cls, model: Manifest, known: Self | None = None) -> Self | None:
        """Where the model's run has lists per user that this model made. `known` is kept if it is still those."""
        lists = Manifest.find(model.folder.parent / LISTS, "lists")
        if not (lists and lists["model"] == model.fingerprint and lists["settings"]["per"] == "user"):
            return None
        return known if known and known.manifest == lists else cls(lists)

    def __getitem__(self, query: str) -> pl.DataFrame | None:
        (code,) = self._queries.encode(pl.Series([query])) if len(self._queries) else [UNKNOWN]
        if code == UNKNOWN:
            return None
        rows = self._part(int(self._parts[code]))
        return rows.filter(rows[QUERY] == self._queries.ids[int(code)]).sort(RANK).drop(QUERY, ARM, strict=False)
