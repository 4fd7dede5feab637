"""The feature store: all that is counted of a log as of a cut, and what the catalog says of its items."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from distrec.data.query import QueryBatch
from distrec.data.schema import STORE, USER
from distrec.features.basket_statistics import BasketStatistics
from distrec.features.content.content import Content
from distrec.features.customer_statistics import CustomerStatistics
from distrec.features.offers import Offers
from distrec.features.segments import Attributes, Segments
from distrec.models.base import Tensors, prefixed, without_prefix


@dataclass(frozen=True)
class FeatureStore:
    """Each part has a row for each of a bundle's items. One that no ranker reads is left out."""

    baskets: BasketStatistics | None = None
    customers: CustomerStatistics | None = None
    content: Content | None = None  # is stored with the catalog
    segments: Segments | None = None
    offers: Offers | None = None

    @classmethod
    def from_weights(
        cls,
        weights: Tensors,
        content: Content | None = None,
        attributes: Attributes | None = None,
        offers: Offers | None = None,
    ) -> Self:
        baskets, customers = (without_prefix(prefix, weights) for prefix in ("baskets.", "customers."))
        return cls(
            BasketStatistics.from_weights(baskets) if baskets else None,
            CustomerStatistics.from_weights(customers) if customers else None,
            content,
            Segments.from_weights(attributes, without_prefix("segments.", weights)) if attributes else None,
            offers,
        )

    def weights(self) -> Tensors:
        parts = {"baskets.": self.baskets, "customers.": self.customers, "segments.": self.segments}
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
            segments=self.segments and self.segments.grown_to(items),
        )

    def described(self, batch: QueryBatch, lists: pl.DataFrame) -> QueryBatch:
        """With each query's attributes and store, from any USER and STORE of its list. Its own store comes first."""
        stores = lists[STORE].cast(pl.String) if STORE in lists else None
        if self.segments and USER in lists:
            rows = self.segments.attributes.find(lists[USER].cast(pl.String))
            batch, of_users = replace(batch, attributes=rows), self.segments.attributes.stores_of(rows)
            stores = of_users if stores is None else stores.fill_null(of_users)
        return replace(batch, stores=self.offers.store_numbers(stores)) if self.offers and stores is not None else batch
