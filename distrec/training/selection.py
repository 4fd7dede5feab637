"""Which method makes a kind of list: the best on validation data, by the very lists that each would make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distrec.data.ragged import Mask
from distrec.evaluation.metrics import Floats, Hits
from distrec.models.ranker import Ranker
from distrec.recommend.configurations import FROM_MODEL, Configuration
from distrec.recommend.penalties import Preferences
from distrec.retrieval.candidates import Candidates
from distrec.runtime.process_group import ProcessGroup
from distrec.training.examples import Labelled
from distrec.training.validation import K
from distrec.training.variety_choice import affordable_variety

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
    varies: bool = True,
) -> dict[str, Any]:
    """A record for the manifest. None stands for the kind's default configuration."""

    def lists_of(block: Labelled) -> dict[str, tuple[Candidates, Mask]]:
        bundle, found = replace(block.pipeline.bundle, rankers={**block.pipeline.bundle.rankers, **rankers}), {}
        for name, configuration in methods.items():
            chosen = {**bundle.without(kind).configurations, **({kind: configuration} if configuration else {})}
            pipeline = block.pipeline.variant(
                replace(bundle, configurations=chosen), preferences=Preferences(variety=0)
            )
            found[name] = pipeline.top_k(block.batch, FROM_MODEL, block.kind)
        return found

    names = list(methods)
    if len(names) == 1 or sum(len(each.batch) for each in cases) < _FEWEST_CASES:
        sentence = f"For {title}, {names[0]} makes the lists: too few cases could compare."
        return {"chosen": names[0], "variety": 0.0, "sentence": sentence}
    listed = list(zip(cases, group.map(lists_of, cases), strict=True))
    ndcg = {
        name: np.hstack([Hits(lists[name][0].items, block.truths).ndcg(K) for block, lists in listed]).round(9)
        for name in names
    }
    means, best = {name: round(float(each.mean()), 9) for name, each in ndcg.items()}, best_of(ndcg, peer)
    others = ", ".join(f"{value:.4f} by {name}" for name, value in means.items() if name != best)
    sentence = (
        f"For {title}, lists come from {best}: on validation data, ndcg@{K} is {means[best]:.4f}, against {others}."
    )
    variety, may_vary = 0.0, varies and (chosen := methods[best]) and chosen.sources
    if may_vary:
        variety, cost = affordable_variety([(block, *lists[best]) for block, lists in listed], group)
        sentence += f" A variety of {variety:g} should cost {cost:.1%} of recall@{K}." * bool(variety)
    return {"chosen": best, "variety": variety, f"ndcg@{K}": means, "sentence": sentence}


def best_of(figures: Mapping[str, Floats], peer: str | None) -> str:
    """The first method stands unless its `peer` is no worse, or another is better beyond doubt or by a tenth."""
    means, best = {name: round(float(each.mean()), 9) for name, each in figures.items()}, next(iter(figures))
    best = peer if peer in means and means[peer] >= means[best] else best
    gains = {name: each - figures[best] for name, each in figures.items()}
    doubts = {name: _STANDARD_ERRORS * each.std() / math.sqrt(len(each)) for name, each in gains.items()}
    ahead = [name for name, each in gains.items() if each.mean() > min(doubts[name], _MOST_BEHIND * means[best])]
    return max(ahead, key=means.__getitem__, default=best)
