"""The figure that early stopping watches."""

from copy import copy

import numpy as np
import torch
from torch import Tensor

from distrec._evaluation.cases import Cases
from distrec._evaluation.metrics import Hits
from distrec._models.learned import LearnedModel
from distrec._queries import Queries
from distrec._ragged import Ints, Ragged
from distrec._retrieval.candidates import Candidates
from distrec._retrieval.scan import scan
from distrec._training.layout import Layout
from distrec._training.ranks import from_all, rank, total, world_size
from distrec._training.sharded import Sharded

K = 20
FEWEST_CASES = 50  # fewer say more about luck than about the model


def validate(
    model: LearnedModel, cases: Cases, codes: Ints, keep_seen: bool = False, layout: Layout | None = None
) -> dict[str, float]:
    """Means over the cases. A case with no known item in its context is a miss.

    Ranks share out the cases, or else each scans its own items for all of them. The second metric breaks ties in the
    first, as on a catalog so small that every list holds the truth.
    """
    metrics = f"{model.stops_on}@{K}", f"mrr@{K}"
    model.eval()
    vectors = model.item_vectors()
    sums = np.zeros(len(metrics))
    sharded = isinstance(layout, Sharded)
    for contexts, truths in (cases if sharded else cases[rank() :: world_size()]).blocks(codes):
        if not len(readable := contexts.lengths.nonzero()[0]):
            continue
        contexts = contexts.take(readable)
        seen = Ragged.empty(len(contexts)) if keep_seen else contexts
        if layout and sharded:
            found = _scan_shares(_queries_of_shares(model, contexts, layout), vectors, seen)
        else:
            found = scan(model.queries(contexts), vectors, K, seen)
        hits = Hits(found.items, truths.take(readable))
        sums += [hits.measure(metric).sum() for metric in metrics]
    model.train()
    totals = sums.tolist() if sharded else total(torch.from_numpy(sums).to(model.device))
    return {metric: round(value / len(cases), 9) for metric, value in zip(metrics, totals, strict=True)}


def _queries_of_shares(model: LearnedModel, contexts: Ragged, layout: Layout) -> Queries:
    """Made by a model whose catalog is only the contexts' items."""
    ids, places = np.unique(contexts.values, return_inverse=True)
    (route,) = layout.routes([torch.from_numpy(ids).to(model.device)])
    reader = copy(model)
    reader.tables = {name: route.fetch(share) for name, share in model.tables.items()}
    return reader.queries(contexts.with_values(places))


def _scan_shares(queries: Queries, vectors: Tensor, seen: Ragged) -> Candidates:
    ranks = world_size()
    own = scan(queries, vectors, K, seen.with_values(seen.values // ranks).keep(seen.values % ranks == rank()))
    items, scores = (
        from_all(torch.from_numpy(each).to(vectors.device)).transpose(0, 1).flatten(1).cpu().numpy()
        for each in (own.items * ranks + rank(), own.scores)
    )
    return Candidates.best(items, scores, scores > -np.inf, K)
