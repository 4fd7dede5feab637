"""Every kind of list, as data for the one pipeline."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from distrec.data.query import LIST_KINDS
from distrec.data.schema import HISTORIES
from distrec.models.base import Model
from distrec.retrieval.sources import CALLER, MODEL

# Kinds of query. The first three also name rankers, as CUSTOMER does the one for `next`, `new` and `again`.
ANONYMOUS, CART, NEW_ITEMS, CUSTOMER = "anonymous", "cart", "new items", "customer"
NEWCOMER, SIMILARITY, _BY_SEGMENT = "newcomer", "similarity", "segment sales"
FROM_MODEL = 100  # candidates, where something reorders them
_VALUABLE = 25  # from each source of such items


@dataclass(frozen=True)
class Configuration:
    sources: Mapping[str, int]  # in order, each with the number of candidates that it adds
    prior: str = MODEL  # their first score: the model's, their SIMILARITY, or a feature
    ranker: str | None = None  # corrects the prior
    reads_history: bool = False  # so that it needs no context
    history_as_context: bool = False
    fewest: int = 0  # candidates, or k if that is more. Bestsellers make up for a lack.
    hedged: bool = False  # against the next period's promotions
    lift: float = 0.0  # how far a common item loses by its frequency
    variety: float = 0.0  # as validation data chose it

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{**record, "sources": dict(record["sources"])})

    def to_json(self) -> dict[str, Any]:
        """With the sources as pairs, whose order no reader of JSON may change."""
        return asdict(self) | {"sources": [list(each) for each in self.sources.items()]}

    def for_callers_items(self, count: int) -> Self:
        """The model's source scores them all itself."""
        return replace(self, sources={MODEL if self.prior == MODEL else CALLER: count}, fewest=0, variety=0)

    def with_valuable_items(self) -> Self:
        """Those too that are worth listing, though they are not among the likeliest."""
        if self.prior == SIMILARITY:
            return self
        if self.prior == _BY_SEGMENT:  # a newcomer has neither a context nor a history
            return replace(self, sources={**self.sources, "valuable": _VALUABLE})
        own = "valuable for the context" if self.prior == MODEL else "valuable for the customer"
        return replace(self, sources={**self.sources, own: _VALUABLE, "valuable": _VALUABLE})


MODEL_ALONE, POPULAR = Configuration({MODEL: FROM_MODEL}), Configuration({})


def configurations(model: Model, trained: Mapping[str, Configuration], has_content: bool) -> dict[str, Configuration]:
    """For each kind of query. Where training chose none, the anonymous one serves."""
    anonymous = trained.get(ANONYMOUS) or replace(trained.get(NEW_ITEMS, MODEL_ALONE), ranker=None)
    learned = anonymous if anonymous.sources else MODEL_ALONE  # popularity was judged only for anonymous queries
    own = replace(learned, reads_history=model.needs_users, history_as_context=not model.needs_users)
    variety = trained["new"].variety if "new" in trained else 0.0
    return {
        ANONYMOUS: anonymous,
        CART: own if model.needs_users or model.reads == HISTORIES else anonymous,
        **dict.fromkeys(map(str, LIST_KINDS), own),
        NEWCOMER: Configuration({"segments": 2 * FROM_MODEL}, _BY_SEGMENT, reads_history=True, variety=variety),
        "together": replace(learned, lift=0.7),
        "similar": Configuration(
            {"similar vectors": FROM_MODEL} | ({"content neighbours": 50} if has_content else {}), SIMILARITY
        ),
    } | dict(trained)
