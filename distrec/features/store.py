"""The feature store: all that is counted of a log as of a cut, and what the catalog says of its items."""

from dataclasses import dataclass, replace
from typing import Self

from distrec.features.basket_statistics import BasketStatistics
from distrec.features.content.content import Content
from distrec.features.customer_statistics import CustomerStatistics
from distrec.models.base import Tensors, prefixed, without_prefix


@dataclass(frozen=True)
class FeatureStore:
    """Each part has a row for each of a bundle's items. One that no ranker reads is left out."""

    baskets: BasketStatistics | None = None
    customers: CustomerStatistics | None = None
    content: Content | None = None  # is stored with the catalog

    @classmethod
    def from_weights(cls, weights: Tensors, content: Content | None = None) -> Self:
        baskets, customers = (without_prefix(prefix, weights) for prefix in ("baskets.", "customers."))
        return cls(
            BasketStatistics.from_weights(baskets) if baskets else None,
            CustomerStatistics.from_weights(customers) if customers else None,
            content,
        )

    def weights(self) -> Tensors:
        parts = {"baskets.": self.baskets, "customers.": self.customers}
        return {
            key: each for name, part in parts.items() if part for key, each in prefixed(name, part.weights()).items()
        }

    def grown_to(self, items: int) -> Self:
        """With further items, which have no events. Any content has them already."""
        hashes = self.content.categories if self.content else None
        return replace(
            self,
            baskets=self.baskets and self.baskets.grown_to(items),
            customers=self.customers and self.customers.grown_to(items, hashes),
        )
