"""The exact search on a GPU, in the one copy of the item vectors.

Products in half precision pick twice as many items as are wanted, and those are scored again in float32. Where the
bound on the rounding error leaves any doubt that they hold the best, the search is repeated in float32.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from distrec.retrieval.item_matrix import ItemMatrix, merged
from distrec.retrieval.scan import top_k
from distrec.runtime.threads import slices

_TILE = 1 << 18  # items
_SCORES_AT_ONCE, _RESCORED_FLOATS = 1 << 29, 1 << 28
_HALF_ERROR = 2**-9  # of the sum of a product's terms' sizes: twice 2^-11 for the factors, and once for the result
_LEAST_HALF = 2**-14  # below which the error is no longer relative
_TELLING_COUNT = 256  # of vectors


class TiledIndex:
    lists = 1  # it reads every item

    def __init__(self, items: ItemMatrix) -> None:
        self._items, self._tries_half = items, True
        self._largest = torch.stack(items.each(lambda shard, _: _sizes(shard).amax(0).to(items.device))).amax(0)

    def search(self, vectors: Tensor, depth: int, probes: int | None = None) -> tuple[Tensor, Tensor]:
        return self._items.best(lambda shard, _: self._search(vectors.to(shard.device), shard, depth), depth)

    def _search(self, vectors: Tensor, shard: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        picked = 2 * depth + 16
        if not self._tries_half or picked >= len(shard):
            return _largest_products(vectors, shard, depth, torch.float32)
        rough, rows = _largest_products(vectors, shard, picked, torch.float16)
        blocks = slices(len(vectors), _RESCORED_FLOATS // (picked * shard.shape[1]))
        exact = torch.cat([(embedding(rows[at], shard) * vectors[at, None]).sum(2) for at in blocks])
        scores, rows = merged([(exact, rows)], depth)
        error = _HALF_ERROR * ((_sizes(vectors) + _LEAST_HALF) * (self._largest.to(shard.device) + _LEAST_HALF)).sum(1)
        is_sure = (scores[:, -1] >= rough[:, -1] + error) & rough.isfinite().all(1)
        if len(doubtful := (~is_sure).nonzero()[:, 0]):
            scores[doubtful], rows[doubtful] = _largest_products(vectors[doubtful], shard, depth, torch.float32)
            if len(doubtful) > max(len(vectors) // 2, _TELLING_COUNT):  # this model's scores lie too close together
                self._tries_half = False
        return scores, rows


def _sizes(vectors: Tensor) -> Tensor:
    """[n, 2]: the length of all but the last number, and the size of that one, which is often a large bias."""
    return torch.stack([vectors[:, :-1].norm(dim=1), vectors[:, -1].abs()], 1)


def _largest_products(vectors: Tensor, items: Tensor, depth: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Tensor cores want sides that are multiples of 8, and `top_k` wants equal groups, so a tile is padded."""
    queries = pad(vectors, (0, -vectors.shape[1] % 8)).to(dtype)
    buffer = queries.new_zeros(min(_TILE, len(items) + -len(items) % 256), queries.shape[1])
    best: list[tuple[Tensor, Tensor]] = []
    for tile in slices(len(items), _TILE):
        count, parts = tile.stop - tile.start, []
        buffer[:count, : items.shape[1]] = items[tile]
        for block in queries.split(_SCORES_AT_ONCE // len(buffer)):
            scores = block @ buffer[: count + -count % 256].T
            scores[:, count:] = -torch.inf
            parts.append(top_k(scores, min(depth, count)))
        scores, columns = (torch.cat(each) for each in zip(*parts, strict=True))
        best = [merged([*best, (scores.float(), columns.clamp_(max=count - 1) + tile.start)], depth)]
    return best[0]
