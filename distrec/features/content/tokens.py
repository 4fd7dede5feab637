"""From a catalog's rows to TF-IDF over tokens: words, categories, tags, ranges of numbers and regions of vectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csr_array, vstack

from distrec.data.preparing.hashing import stable_hash
from distrec.data.ragged import Floats, Ints, Ragged
from distrec.data.reading.catalog import UNSPACED, Kind
from distrec.runtime.errors import InputError
from distrec.sparse.matrices import unit_rows

_ROWS_AT_ONCE, _MOST_TOKENS = 50_000, 200_000
_MOST_OF_A_COLUMN, _FULL_WEIGHT_UP_TO = 64, 12  # tokens of one item, so that a description does not drown the rest
_RANGES, _BANDS, _ITEMS_A_REGION = 16, 8, 30
_WORD = rf"[{UNSPACED}]|[\w&&[^{UNSPACED}]]+"


@dataclass(frozen=True)
class Tokenizer:
    """It knows a token by its hash, and only if two items have it."""

    kinds: dict[str, Kind]
    cuts: dict[str, np.ndarray]  # a number's quantiles, or [bands, bits, 1 + length] planes that part vectors
    hashes: Ints  # in order
    rarity: Floats

    @classmethod
    def fit(cls, rows: pl.DataFrame, kinds: dict[str, Kind]) -> Self:
        cuts = {name: _cuts(rows[name], kind) for name, kind in kinds.items() if kind in ("number", "vector")}
        hashes, counts, blank = (
            np.zeros(0, np.int64),
            np.zeros(0),
            cls(kinds, cuts, np.zeros(0, np.int64), np.zeros(0, "f")),
        )
        for chunk in rows.iter_slices(_ROWS_AT_ONCE):
            found = np.concatenate([each.values for each in blank._hashes_of(chunk)])
            hashes, places = np.unique(np.append(hashes, found), return_inverse=True)
            counts = np.bincount(places, np.append(counts, np.ones(len(found)))).astype(float)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_TOKENS, int((counts > 1).sum()))])
        return cls(kinds, cuts, hashes[kept], np.log((len(rows) + 1) / counts[kept]).astype(np.float32))

    def __call__(self, rows: pl.DataFrame) -> csr_array:
        """[items, tokens], with rows of unit length or none."""
        return vstack([self._matrix(chunk) for chunk in rows.iter_slices(_ROWS_AT_ONCE)], format="csr")

    def _matrix(self, rows: pl.DataFrame) -> csr_array:
        entries, known = [], np.append(self.hashes, -1)
        for tokens in self._hashes_of(rows):
            places = np.searchsorted(self.hashes, tokens.values)
            found = tokens.with_values(places).keep(known[places] == tokens.values)
            scales = np.minimum(_FULL_WEIGHT_UP_TO / found.lengths[found.rows], 1) ** 0.5
            entries.append(
                (self.rarity[found.values] * scales, found.rows.astype(np.int32), found.values.astype(np.int32))
            )
        weights, items, columns = map(np.concatenate, zip(*entries, strict=True))
        return unit_rows(coo_array((weights, (items, columns)), shape=(len(rows), max(len(self.hashes), 1))).tocsr(), 2)

    def _hashes_of(self, rows: pl.DataFrame) -> Iterator[Ragged]:
        for name, kind in self.kinds.items():
            lists = self._tokens(rows[name], kind).list.drop_nulls().list.unique(maintain_order=True)
            lists = lists.list.head(_MOST_OF_A_COLUMN)
            lengths = lists.list.len().fill_null(0).to_numpy()
            tokens = f"{name}=" + lists.filter(lengths > 0).explode().cast(pl.String)
            yield Ragged.from_lengths(stable_hash(tokens) if lengths.any() else [], lengths)

    def _tokens(self, values: pl.Series, kind: Kind) -> pl.Series:
        if kind == "text":
            return values.cast(pl.String).str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)
        if kind == "tags":
            return values.cast(pl.List(pl.String)).list.eval(pl.element().str.to_lowercase())
        if kind == "category":
            return pl.select(pl.concat_list(as_category(values))).to_series()
        cuts, is_given = self.cuts[values.name], values.is_not_null()
        if kind == "number":
            ranges = np.searchsorted(cuts, values.to_physical().cast(pl.Float64).to_numpy())
            codes = np.stack([ranges, -1 - ranges // 4], 1)
        else:
            sides = np.einsum("id,bkd->ibk", as_matrix_of(values, cuts.shape[2] - 1), cuts[..., 1:]) > cuts[..., 0]
            codes = sides @ 2 ** np.arange(cuts.shape[1]) * _BANDS + np.arange(_BANDS)
        return pl.select(pl.when(is_given).then(pl.Series(codes).cast(pl.List(pl.Int64)))).to_series()


def as_category(values: pl.Series) -> pl.Series:
    """Text that is the same however a file spelled or typed it."""
    return values.cast(pl.String).str.to_lowercase().str.replace(r"^(-?[0-9]+)\.0$", "$1")


def as_matrix_of(vectors: pl.Series, length: int) -> Floats:
    """Of unit vectors, with zeros for a missing one."""
    if (given := vectors.list.len().max()) not in (None, length):
        raise InputError(
            f"The catalog's {vectors.name!r} has vectors of {given!r} numbers, but the model learned from {length}. "
            "Make them as they were made then, or train again."
        )
    matrix = np.zeros((len(vectors), length), dtype=np.float32)
    matrix[vectors.is_not_null().to_numpy()] = (
        vectors.drop_nulls().explode().drop_nulls().to_numpy().reshape(-1, length)
    )
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(min=1e-20)


def _cuts(values: pl.Series, kind: Kind) -> np.ndarray:
    given = values.drop_nulls()
    if kind == "number":
        return np.quantile(given.to_physical().cast(pl.Float64).to_numpy(), np.arange(1, _RANGES) / _RANGES)
    sample = as_matrix_of(given.gather_every(1 + len(given) // _ROWS_AT_ONCE), len(given[0]))
    bits = max(round(np.log2(len(given) / _ITEMS_A_REGION)), 2)
    planes = np.random.default_rng(0).standard_normal((_BANDS, bits, sample.shape[1]), dtype=np.float32)
    return np.concatenate([(planes @ sample.mean(0))[..., None], planes], 2)
