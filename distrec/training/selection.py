"""Which method makes a kind of list: the best on validation data, by the very lists that each would make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distrec.evaluation.metrics import Floats, Hits
from distrec.models.ranker import Ranker
from distrec.recommend.configurations import Configuration
from distrec.runtime.process_group import ProcessGroup
from distrec.training.examples import Labelled
from distrec.training.validation import K

RANKER, MODEL_ALONE = "the ranker", "the model alone"
_STANDARD_ERRORS = 2.5  # one-sided 95% over several rivals and kinds of list
_MOST_BEHIND = 0.1  # a small log proves little, and must not keep a ranker that is far behind
_FEWEST_CASES = 30


def select(
    title: str,
    kind: str,
    methods: Mapping[str, Configuration | None],
    rankers: Mapping[str, Ranker],
    cases: Sequence[Labelled],
    group: ProcessGroup,
    peer: str | None = None,
) -> dict[str, Any]:
    """A record for the manifest. None stands for the kind's default configuration."""

    def measure(block: Labelled) -> Floats:
        bundle, found = replace(block.pipeline.bundle, rankers={**block.pipeline.bundle.rankers, **rankers}), []
        for configuration in methods.values():
            chosen = {**bundle.without(kind).configurations, **({kind: configuration} if configuration else {})}
            lists, _ = block.pipeline.variant(replace(bundle, configurations=chosen)).top_k(block.batch, K, block.kind)
            found.append(Hits(lists.items, block.truths).ndcg(K))
        return np.stack(found)

    names = list(methods)
    if len(names) == 1 or sum(len(each.batch) for each in cases) < _FEWEST_CASES:
        return {
            "chosen": names[0],
            "sentence": f"For {title}, {names[0]} makes the lists: too few cases could compare.",
        }
    ndcg = dict(zip(names, np.hstack(group.map(measure, cases)).round(9), strict=True))
    means, best = {name: round(float(each.mean()), 9) for name, each in ndcg.items()}, best_of(ndcg, peer)
    others = ", ".join(f"{value:.4f} by {name}" for name, value in means.items() if name != best)
    sentence = (
        f"For {title}, lists come from {best}: on validation data, ndcg@{K} is {means[best]:.4f}, against {others}."
    )
    return {"chosen": best, f"ndcg@{K}": means, "sentence": sentence}


def best_of(figures: Mapping[str, Floats], peer: str | None) -> str:
    """The first method stands unless its `peer` is no worse, or another is better beyond doubt or by a tenth."""
    means, best = {name: round(float(each.mean()), 9) for name, each in figures.items()}, next(iter(figures))
    best = peer if peer in means and means[peer] >= means[best] else best
    gains = {name: each - figures[best] for name, each in figures.items()}
    doubts = {name: _STANDARD_ERRORS * each.std() / math.sqrt(len(each)) for name, each in gains.items()}
    ahead = [name for name, each in gains.items() if each.mean() > min(doubts[name], _MOST_BEHIND * means[best])]
    return max(ahead, key=means.__getitem__, default=best)
