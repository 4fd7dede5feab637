"""The figure that early stopping watches."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from distrec.data.ragged import Ints, Ragged
from distrec.evaluation.cases import Cases
from distrec.evaluation.metrics import Hits
from distrec.models.base import Tensors
from distrec.models.batches import entry, exactly
from distrec.models.learned import LearnedModel
from distrec.models.queries import Queries
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.scan import scan
from distrec.runtime.process_group import all_gather, rank, total, world_size
from distrec.runtime.threads import in_threads, slices
from distrec.training.layout import Layout
from distrec.training.sharded import Sharded

K = 20
_CASES_AT_ONCE = 512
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
    items, sharded = ItemMatrix([model.item_vectors()]), isinstance(layout, Sharded)
    own = cases if sharded else cases[rank() :: world_size()]

    def block_sums(block: slice) -> list[float]:
        requests, truths = own[block].requests(codes, keep_seen)
        if not len(readable := requests.context.lengths.nonzero()[0]):
            return [0.0] * len(metrics)
        requests = requests.take(readable)
        contexts, seen = requests.context, requests.exclude
        if layout and sharded:
            found = _scan_shares(model.queries_from(partial(_fetch, model, layout), contexts), items, seen)
        else:
            found = scan(model.queries(contexts), items, K, seen)
        hits = Hits(found.items, truths.take(readable))
        return [hits.measure(metric).sum() for metric in metrics]

    blocks, is_threaded = slices(len(own), _CASES_AT_ONCE), model.device.type == "cpu" and not sharded
    sums = np.sum([[0.0] * len(metrics), *(in_threads if is_threaded else map)(block_sums, blocks)], 0)
    model.train()
    totals = sums.tolist() if sharded else total(torch.from_numpy(sums).to(model.device))
    return {metric: round(value / len(cases), 9) for metric, value in zip(metrics, totals, strict=True)}


def _fetch(model: LearnedModel, layout: Layout, ids: Tensor) -> Tensors:
    route = entry(layout.routes(ids.to(model.device)[None, None], exactly, "contexts"), 0)
    return {name: route.fetch(share, 0)() for name, share in model.tables.items()}


def _scan_shares(queries: Queries, vectors: ItemMatrix, seen: Ragged) -> Candidates:
    ranks = world_size()
    own = scan(queries, vectors, K, seen.with_values(seen.values // ranks).keep(seen.values % ranks == rank()))
    items, scores = (
        all_gather(torch.from_numpy(each).to(vectors.device))().transpose(0, 1).flatten(1).cpu().numpy()
        for each in (np.maximum(own.items, 0) * ranks + rank(), own.scores)
    )
    return Candidates.best(items, scores, scores > -np.inf, K)
