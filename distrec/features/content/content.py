"""The catalog's features, with a row for each of a model's items."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array, hstack, vstack

from distrec.data.preparing.hashing import stable_hash
from distrec.data.ragged import Floats, Ints, Ragged
from distrec.data.reading.catalog import Kind
from distrec.data.schema import ITEM
from distrec.features.content import kernels
from distrec.features.content.tokens import Tokenizer, as_category, as_matrix_of
from distrec.models.base import Tensors, prefixed, without_prefix
from distrec.models.item_encoder import ItemEncoder
from distrec.models.learned import TABLE_PREFIX
from distrec.runtime.threads import in_threads, slices
from distrec.sparse.matrices import from_tensors, grown, largest, product, to_tensors, with_values

_WIDTH, _SAMPLED_ITEMS, _MOST_CATEGORIES = 128, 100_000, 6
_NEIGHBOURS, _POINTERS = 32, 128  # of an item, and to one
_HOLDERS_IN_ALL, _FEWEST_HOLDERS = 20_000_000, 50  # a token's holders, times the items that read them
_ITEMS_AT_ONCE, _TIE_BREAK = 512, 2**-13
_PRIOR_SIMILARITY = 0.01  # with none greater among its neighbours, a new item is taken for an average one
_MATRICES, _ARRAYS = ("tokens", "neighbours", "pointers"), ("projection", "vectors", "categories")


@dataclass(frozen=True)
class Content:
    tokenizer: Tokenizer
    projection: Floats  # [tokens and then the vector columns' numbers, width]: their leading singular vectors
    tokens: csr_array  # [items, tokens]
    vectors: Floats  # [items, width], of unit length or zero
    categories: Ints  # [items, columns]: a hash of the item's value, or -1
    neighbours: csr_array  # [items, items]: squared cosines of each one's most similar others
    pointers: csr_array  # its transpose: the items that each is a neighbour of

    @classmethod
    def of(cls, rows: pl.DataFrame, kinds: dict[str, Kind]) -> Self:
        tokenizer = Tokenizer.fit(rows, kinds)
        sample = rows.gather_every(1 + len(rows) // _SAMPLED_ITEMS)
        projection = _leading_directions(_inputs(tokenizer, sample, tokenizer(sample)))
        nothing = csr_array((0, 0), dtype=np.float32)
        arrays = np.zeros((0, projection.shape[1]), np.float32), _categories(rows.head(0), kinds)
        return cls(tokenizer, projection, tokenizer(rows.head(1))[:0], *arrays, nothing, nothing).with_rows(rows)

    def __len__(self) -> int:
        return len(self.vectors)

    def with_rows(self, rows: pl.DataFrame) -> Self:
        """Further items. The earlier ones keep their neighbours."""
        (own, more), known = _embedded(self.tokenizer, self.projection, rows), len(self)
        vectors = np.vstack([self.vectors, more]) if known else more
        tokens = vstack([self.tokens, own], format="csr")
        holders = largest(tokens.T.tocsr(), max(_HOLDERS_IN_ALL // len(vectors), _FEWEST_HOLDERS))

        def nearest(at: slice) -> csr_array:
            selves = Ragged.ranges(known + np.arange(at.start, at.stop), np.ones(at.stop - at.start, dtype=np.int64))
            cosines = largest(product(own[at], holders), _NEIGHBOURS, exclude=selves)
            return with_values(cosines, cosines.data**2)

        categories = np.vstack([self.categories, _categories(rows, self.tokenizer.kinds)])
        found = in_threads(nearest, slices(len(rows), _ITEMS_AT_ONCE))
        return replace(self, tokens=tokens, vectors=vectors, categories=categories)._with_neighbours(found)

    def with_copies(self, items: Ints) -> Self:
        """Further items like these. None is its original's neighbour, so each can stand for a new item."""
        vectors, categories = (
            np.vstack([self.vectors, self.vectors[items]]),
            np.vstack([self.categories, self.categories[items]]),
        )
        tokens = vstack([self.tokens, self.tokens[items]], format="csr")
        copied = replace(self, tokens=tokens, vectors=vectors, categories=categories)
        return copied._with_neighbours([self.neighbours[items]])

    def take(self, items: Ints) -> Self:
        """In that order. A negative code stands for an item of which nothing is known."""
        size = len(self) + 1
        rows = items % size
        neighbours, pointers = (grown(each, size, size)[rows][:, rows] for each in (self.neighbours, self.pointers))
        return replace(
            self,
            tokens=grown(self.tokens, size, self.tokens.shape[1])[rows],
            vectors=np.pad(self.vectors, ((0, 1), (0, 0)))[rows],
            categories=np.pad(self.categories, ((0, 1), (0, 0)), constant_values=-1)[rows],
            neighbours=neighbours,
            pointers=pointers,
        )

    def with_new_rows(self, encoder: ItemEncoder, weights: Tensors, trained: int) -> Tensors:
        """A model's weights with a row for each of these items that it lacks."""
        known = len(next(iter(without_prefix(TABLE_PREFIX, weights).values())))
        if known == len(self):
            return weights
        shares = shares_of_neighbours(self.neighbours[known:, :trained].power(2)).tocoo()
        places, values = torch.from_numpy(np.stack(shares.coords).astype(np.int64)), torch.from_numpy(shares.data)
        sparse = torch.sparse_coo_tensor(places, values.float(), shares.shape, check_invariants=False)
        return encoder.with_new_items(weights, torch.from_numpy(self.vectors), sparse, trained)

    def cosines(self, read: Ragged, items: Ints) -> Floats:
        """[the values of `read`, candidates]: each one's with its own row of `items`."""
        result, tokens = np.empty((len(read.values), items.shape[1]), np.float32), self.tokens
        scratch, matrix = np.zeros(tokens.shape[1], np.float32), (tokens.data, tokens.indices, tokens.indptr)
        kernels.pair_cosines(matrix, read.values, read.rows, np.ascontiguousarray(items), scratch, result)
        return result

    def _with_neighbours(self, more: list[csr_array]) -> Self:
        every = vstack([grown(each, each.shape[0], len(self)) for each in (self.neighbours, *more)], format="csr")
        return replace(self, neighbours=every, pointers=_pointers(every))

    @classmethod
    def from_weights(cls, weights: Tensors, kinds: dict[str, Kind], rows: Callable[[], pl.DataFrame]) -> Self:
        """The catalog's `rows` give what a packed file leaves out."""
        cuts = {list(kinds)[int(place)]: each.numpy() for place, each in without_prefix("cuts.", weights).items()}
        tokenizer = Tokenizer(kinds, cuts, weights["hashes"].numpy(), weights["rarity"].numpy())
        if "vectors" not in weights:
            tokens, vectors = _embedded(tokenizer, weights["projection"].numpy(), rows())
            weights = weights | to_tensors("tokens", tokens) | {"vectors": torch.from_numpy(vectors)}
            weights |= to_tensors("pointers", _pointers(from_tensors("neighbours", weights)))
        tables = {name: from_tensors(name, weights) for name in _MATRICES}
        return cls(tokenizer, **tables, **{name: weights[name].numpy() for name in _ARRAYS})

    def weights(self) -> Tensors:
        tokenizer = self.tokenizer
        cuts = {
            str(place): tokenizer.cuts[name] for place, name in enumerate(tokenizer.kinds) if name in tokenizer.cuts
        }
        arrays = {"hashes": tokenizer.hashes, "rarity": tokenizer.rarity} | prefixed("cuts.", cuts)
        arrays |= {name: getattr(self, name) for name in _ARRAYS}
        weights = {name: torch.from_numpy(np.ascontiguousarray(each)) for name, each in arrays.items()}
        return weights | {
            key: each for name in _MATRICES for key, each in to_tensors(name, getattr(self, name)).items()
        }


def _embedded(tokenizer: Tokenizer, projection: Floats, rows: pl.DataFrame) -> tuple[csr_array, Floats]:
    """The items' tokens and vectors."""
    tokens, vectors = tokenizer(rows), np.empty((len(rows), projection.shape[1]), np.float32)
    for at in slices(len(rows), _SAMPLED_ITEMS):
        block = _inputs(tokenizer, rows[at], tokens[at]) @ projection
        vectors[at] = block / np.linalg.norm(block, axis=1, keepdims=True).clip(min=1e-6)
    # Items that sell get lower codes, so a tie that went to the lower code would tell of the test slice.
    scales = 1 + _TIE_BREAK * (stable_hash(rows[ITEM]) % 1024 / 1024).astype(np.float32)
    vectors *= scales[:, None]
    return with_values(tokens, tokens.data * scales.repeat(np.diff(tokens.indptr))), vectors


def _pointers(neighbours: csr_array) -> csr_array:
    return largest(neighbours.T.tocsr(), _POINTERS)


def _inputs(tokenizer: Tokenizer, rows: pl.DataFrame, tokens: csr_array) -> csr_array:
    names = [name for name, kind in tokenizer.kinds.items() if kind == "vector"]
    supplied = [csr_array(as_matrix_of(rows[name], tokenizer.cuts[name].shape[2] - 1)) for name in names]
    return hstack([tokens, *supplied], format="csr") if supplied else tokens


def _leading_directions(matrix: csr_array) -> Floats:
    """By a randomised SVD (Halko et al., 2011), which is seeded, unlike SciPy's ARPACK on a tie."""
    width = min(_WIDTH, matrix.shape[1])
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], min(width + 16, matrix.shape[1])), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    projected = matrix @ basis
    return basis @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1][:, :width]


def _categories(rows: pl.DataFrame, kinds: dict[str, Kind]) -> Ints:
    names = [name for name, kind in kinds.items() if kind == "category"][:_MOST_CATEGORIES]
    codes = np.full((len(rows), len(names)), -1)
    for column, name in enumerate(names):
        if len(given := as_category(rows[name]).drop_nulls()):
            codes[rows[name].is_not_null().to_numpy(), column] = stable_hash(given)
    return codes


def shares_of_neighbours(similar: csr_array) -> csr_array:
    """In a new item's rows. What they leave goes to the average item."""
    return csr_array(similar / (similar.sum(1) + _PRIOR_SIMILARITY)[:, None])
