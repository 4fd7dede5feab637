"""Item-CF, Eq. 5 and 6 of the MDN paper: the probability of an item given each item of the context."""

from dataclasses import dataclass, replace

from distrec.models.baselines.base import Choose, Corpus, choices
from distrec.models.baselines.linear import LinearSettings, NeighbourModel
from distrec.models.baselines.pairs import following, strongest, together
from distrec.runtime.settings import setting
from distrec.sparse.matrices import rows_of


@dataclass(frozen=True)
class ItemCfSettings(LinearSettings):
    shrink: float = setting(20, "Added to the count that a pair's is divided by. The paper has 0.", ge=0, le=1e9)
    lag_power: float | None = setting(
        None, "In histories, a pair d events apart counts as d to minus this. Unset: tuned.", ge=0, le=10
    )
    neighbours: int = setting(500, "The most neighbours that an item keeps.", ge=1)


class ItemCf(NeighbourModel):
    Settings = ItemCfSettings

    @classmethod
    def fit(cls, settings: ItemCfSettings, corpus: Corpus, choose: Choose) -> "ItemCf":
        def counted(lag_power: float) -> "ItemCf":
            table = strongest(
                following(corpus, lag_power) if corpus.holds_histories else together(corpus),
                lambda _, pairs: pairs.data / (pairs.sum(1) + settings.shrink)[rows_of(pairs)],
                settings.neighbours,
            )
            return cls(replace(settings, lag_power=lag_power), table)

        fitted = map(counted, choices(settings.lag_power, 1.0, 0.0) if corpus.holds_histories else [0.0])
        return choose(variant for model in fitted for variant in model.with_each_recency(settings.recency, corpus))
