"""The candidates for some requests, with all that the network reads of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from distrec.data.ragged import MISSING, Ints, Mask, Ragged
from distrec.recommend.second_stage.context import Context
from distrec.recommend.second_stage.features import FEATURES, NEW_ITEM_FEATURES
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.search import VectorSearch
from distrec.retrieval.sparse import best_for

FROM_MODEL = 100  # candidates
MODEL = "model"  # the feature that every network has first


@dataclass(frozen=True)
class Shortlist:
    first_stage: Candidates  # the model's own list, which may be longer
    items: Ints  # [requests, candidates], in the model's order, and then MISSING
    log_probabilities: Tensor  # [requests, candidates]: the model's, among the candidates
    inputs: Tensor  # [requests, candidates, inputs]
    features: list[str]  # of each input
    uncounted: Tensor  # [requests, candidates]: where the statistics can say nothing
    seen: Tensor  # [requests, candidates]: those that the request holds

    @classmethod
    def of(cls, first: VectorSearch, context: Context, features: Sequence[str], k: int = 0) -> Self:
        """The model's best items, and what the context suggests besides. Only `first_stage` depends on k."""
        queries, requests = first.queries(context.requests.items), context.requests
        own = first.search(queries, min(max(k, FROM_MODEL), len(first.eligible.codes)), requests)
        best = own.first(FROM_MODEL)
        items = best.items
        for suggested, count in context.suggestions():
            eligible = first.eligible.mask_over(suggested.shape[1])
            found = best_for(suggested, count, eligible, requests.barring(Ragged.without(MISSING, items)))
            items = np.hstack([items, found.items])
        scores = np.hstack([best.scores, first.scores(queries, items[:, best.items.shape[1] :].clip(min=0))])
        found = Candidates.best(items, scores, items != MISSING, items.shape[1])
        log_probabilities = torch.from_numpy(found.scores).log_softmax(1).nan_to_num(-torch.inf, neginf=-torch.inf)

        items = found.items.clip(min=0)
        named = {MODEL: [log_probabilities.clamp(min=-30).numpy(), np.log1p(np.arange(items.shape[1]))]}
        named |= {name: FEATURES[name](context, items) for name in features}
        columns = [np.broadcast_to(column, items.shape) for group in named.values() for column in group]
        inputs = torch.from_numpy(np.stack(columns, 2, dtype=np.float32))
        masks = torch.from_numpy(context.silent_on(items)), torch.from_numpy(context.seen(items))
        return cls(own, found.items, log_probabilities, inputs, [name for name in named for _ in named[name]], *masks)

    def of_new_items(self, is_new: Mask) -> Self:
        """As if only those were candidates, and with only the features that such items have."""
        mask, columns = (
            torch.from_numpy(is_new),
            [at for at, name in enumerate(self.features) if name in (MODEL, *NEW_ITEM_FEATURES)],
        )
        among = (
            self.log_probabilities.masked_fill(~mask, -torch.inf)
            .log_softmax(1)
            .nan_to_num(-torch.inf, neginf=-torch.inf)
        )
        inputs = self.inputs[..., columns]
        inputs[..., 0], inputs[..., 1] = among.clamp(min=-30), (mask.cumsum(1) - 1).clamp(min=0).log1p()
        features, items = [self.features[at] for at in columns], np.where(is_new, self.items, MISSING)
        return type(self)(self.first_stage, items, among, inputs, features, torch.zeros_like(mask), self.seen)

    def spared(self, knows_repeats: bool) -> Tensor:
        """Candidates that keep the model's probability, since the network has learned nothing of their kind."""
        return self.uncounted if knows_repeats else self.uncounted | self.seen
