"""From what each component's search found to the items that are worth scoring in full.

An item's upper bound takes a component's own term where that search found it, and the search's last term where it
did not. Scoring all that m components found would cost m² products a result.
"""

import torch
from torch import Tensor

from distrec.data.ragged import MISSING, Ragged
from distrec.retrieval import mixture_kernels as kernels
from distrec.runtime.jit import compiles

_LEAST_FACTOR = 1e-18  # so that no item's bound underflows


def most_promising(
    scores: Tensor, rows: Tensor, places: Tensor, offsets: Tensor, exclude: Ragged, count: int
) -> tuple[Tensor, Tensor]:
    """Each query's `count` items with the highest bounds, and a bound on the score of any other that it may list.

    `scores` and `rows`, [vectors, depth], are the searches' results. `places` names each component's among them.
    """
    tops = scores[:, 0].nan_to_num(nan=torch.nan, neginf=0)
    powers = (scores - tops[:, None]).exp_()
    gains = (powers - powers[:, -1:]).clamp_(min=_LEAST_FACTOR)
    logits = offsets + tops[places]
    shifts = logits.amax(1)
    weights = (logits - shifts[:, None]).exp_().clamp_(min=_LEAST_FACTOR).masked_fill_(offsets.isneginf(), 0)
    best, sums = (_compiled if compiles(scores) else _plain)(places, weights, rows, gains, exclude, count)
    return best, ((weights * powers[:, -1][places]).sum(1) + sums.amin(1)).log_() + shifts


def excluded(exclude: Ragged, rows: Tensor) -> Tensor:
    """Which of each query's `rows` are in its row of `exclude`."""
    pairs = torch.from_numpy((exclude.rows << 32) + exclude.values).to(rows.device)
    pairs = torch.cat([pairs.sort().values, pairs.new_full([1], 1 << 62)])
    wanted = (torch.arange(len(rows), device=rows.device)[:, None] << 32) + rows
    return pairs[torch.searchsorted(pairs, wanted)] == wanted


def _compiled(
    places: Tensor, weights: Tensor, rows: Tensor, gains: Tensor, exclude: Ragged, count: int
) -> tuple[Tensor, Tensor]:
    best, sums = torch.full((len(places), count), MISSING), torch.zeros(len(places), count, dtype=torch.float32)
    kernels.largest_sums(places, weights, rows.int(), gains, exclude.values, exclude.offsets, best, sums)
    return best, sums


def _plain(
    places: Tensor, weights: Tensor, rows: Tensor, gains: Tensor, exclude: Ragged, count: int
) -> tuple[Tensor, Tensor]:
    found, order = rows[places].flatten(1).sort()
    group = (found.diff(prepend=found[:, :1]) != 0).cumsum(1)
    terms = (gains[places] * weights[..., None]).flatten(1).gather(1, order)
    items = torch.full_like(group, MISSING).scatter_(1, group, found.long())
    sums = torch.zeros_like(terms).scatter_add_(1, group, terms)
    sums, chosen = sums.masked_fill_((items == MISSING) | excluded(exclude, items), 0).topk(count, sorted=False)
    return items.gather(1, chosen).masked_fill_(sums == 0, MISSING), sums
