"""Rules as a user gives them, and as they apply to one model's items."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.reading.id_tables import KEY, IdTable
from distrec.data.schema import ITEM
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.recommend.eligible import MAX_K, Eligible, NothingEligibleError, codes_of
from distrec.recommend.penalties import Preferences, log_values
from distrec.recommend.rules.columns import groups_of, standing_by, tags_of, values_of, where_mask
from distrec.recommend.rules.keyed import KeyedRule
from distrec.recommend.rules.purchases import BUYERS_ONLY, NEW_IN, PurchaseRule
from distrec.recommend.rules.settings import RULE_NAMES, RuleSettings
from distrec.runtime.errors import InputError, did_you_mean

NEEDS_FEATURES = "--new-slots needs a model that has learned from item features. Train it with --items."
_READ_THE_CATALOG = "where", "max_per", "new_in", "buyers_only", "reserve", "boost", "value"
_ADDED_BY_A_REQUEST = "where", "max_per", "new_in", "buyers_only", "boost", "boost_strength"
_MOST_IN_A_REQUEST = 20


class Cap(NamedTuple):
    column: str
    groups: Ints  # of each item, or -1
    most: int


class Reservation(NamedTuple):
    places: int
    mask: Mask  # of the items that may have them


@dataclass(frozen=True)
class ItemRules:
    eligible: Eligible
    keyed: tuple[KeyedRule, ...] = ()
    by_purchases: tuple[PurchaseRule, ...] = ()
    caps: tuple[Cap, ...] = ()
    reserved: tuple[Reservation, ...] = ()
    spread_over: int | None = None  # so many first places hold the reserved ones, if not the whole list
    preferences: Preferences = field(default_factory=Preferences)
    removed: Mapping[str, int] = field(default_factory=dict)  # items, by each rule that holds for all lists
    strangers: tuple[tuple[str, IdTable], ...] = ()  # allow and deny tables, of the items that the model lacks


@dataclass(frozen=True)
class Rules(RuleSettings):
    allow: IdTable | None = None
    deny: IdTable | None = None
    kept: tuple[tuple[str, IdTable], ...] = field(default=(), repr=False)  # a published version's allow and deny tables
    catalog: pl.DataFrame | None = field(default=None, repr=False, compare=False)  # newer than the model's own
    spread_over: int | None = None  # the length of the lists that ship, where others are measured

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Self:
        for name in given.keys() - set(RULE_NAMES):
            raise InputError(f"There is no rule {name}.{did_you_mean(name, [*RULE_NAMES, 'allow', 'deny'])}")
        return cls(**given)

    def __bool__(self) -> bool:
        return bool(self.tables or self.reads_catalog or self.new_slots) or self.variety is not None

    @property
    def reads_catalog(self) -> bool:
        return any(getattr(self, name) for name in _READ_THE_CATALOG)

    @property
    def tables(self) -> list[tuple[str, IdTable]]:
        return [(name, table) for name, table in (("allow", self.allow), ("deny", self.deny), *self.kept) if table]

    @property
    def bars(self) -> list[str]:
        """The rules that keep items out, in words."""
        return [
            *(
                f"{name} {table.source or 'a table'}" + f" by {table.key}" * bool(table.key)
                for name, table in self.tables
            ),
            *[f"where {self.where}"] * bool(self.where),
            *(f"max-per {name}={most}" for name, most in self.caps.items()),
            *(f"{NEW_IN} {name}" for name in self.each("new_in")),
            *(f"{BUYERS_ONLY} {condition}" for condition in self.each("buyers_only")),
        ]

    @property
    def preferred(self) -> list[str]:
        """The other rules, in words."""
        return [
            *(f"reserve {places}: {condition or 'items with no events'}" for places, condition in self.reservations),
            *[f"boost {self.boost}"] * bool(self.boost),
            *[f"value {self.value}"] * bool(self.value),
            *[f"variety {self.variety}"] * (self.variety is not None),
        ]

    def beside(self, published: "Rules") -> Self:
        """Both hold, except that a file which is given again takes the place of its published copy."""
        given = {(name, table.source) for name, table in self.tables if table.source}
        kept = tuple((name, table) for name, table in published.tables if (name, table.source) not in given)
        is_both = self.where and published.where and self.where != published.where
        return replace(
            self,
            where=f"({self.where}) AND ({published.where})" if is_both else self.where or published.where,
            max_per=self.caps | {name: min(most, self.caps.get(name, most)) for name, most in published.caps.items()},
            new_in=self.each("new_in") + published.each("new_in"),
            buyers_only=self.each("buyers_only") + published.each("buyers_only"),
            kept=self.kept + kept,
            catalog=published.catalog,
        )

    def check(self, catalog: pl.DataFrame | None) -> None:
        """All that can be refused before there is a model."""
        if self.new_slots and catalog is None:
            raise InputError(NEEDS_FEATURES)
        items = 0 if catalog is None else len(catalog)
        mask = self._added_to(ItemRules(Eligible(np.arange(items))), catalog, items)[1]
        if mask is not None:
            self._require_some(mask)

    def check_model(self, name: str) -> None:
        if (self.boost or self.value or self.variety) and name in BASELINES:
            raise InputError(f"{name} gives no chances, which boost, value and variety need. Train the default model.")

    def for_items_of(self, bundle: Bundle) -> ItemRules:
        rules, mask = self._on(self._of_tables(bundle), bundle)
        if mask is None:
            return rules
        self._require_some(meets := mask[rules.eligible.codes])
        return replace(
            rules, eligible=rules.eligible.only(mask), removed={**rules.removed, "where": int((~meets).sum())}
        )

    def with_request(self, given: Mapping[str, Any], rules: ItemRules, bundle: Bundle) -> ItemRules:
        """From this server's `rules`. The eligible items stay, and so does their search.

        A request's bars and boost hold beside the server's. Any other setting takes the place of the server's.
        """
        inherited = {name: each for name, each in self.written.items() if name not in _ADDED_BY_A_REQUEST}
        own = replace(self.from_arguments({**inherited, **given}), catalog=self.catalog)
        if len(own.bars) + len(own.reservations) > _MOST_IN_A_REQUEST:
            raise InputError(f"A request may have {_MOST_IN_A_REQUEST} rules. Send fewer.")
        rules, mask = own._on(replace(rules, reserved=()), bundle)
        return rules if mask is None else replace(rules, keyed=(*rules.keyed, KeyedRule.for_all("where", mask)))

    def _on(self, rules: ItemRules, bundle: Bundle) -> tuple[ItemRules, Mask | None]:
        if self.catalog is not None and bundle.newer_table is None:
            bundle = replace(bundle, newer_table=self.catalog)
        items, catalog = len(bundle.vocabulary), bundle.whole_table if self.reads_catalog else None
        rules, mask = self._added_to(rules, catalog, items)
        self.check_model(bundle.name)
        rules = replace(rules, preferences=replace(rules.preferences, variety=self.variety))
        if not self.new_slots:
            return rules, mask
        if not bundle.item_encoder:
            raise InputError(NEEDS_FEATURES)
        with_no_events = Reservation(int(self.new_slots), np.arange(items) >= bundle.trained_items)
        return replace(rules, reserved=(*rules.reserved, with_no_events)), mask

    def _added_to(self, rules: ItemRules, catalog: pl.DataFrame | None, items: int) -> tuple[ItemRules, Mask | None]:
        """The rules on the catalog's columns, and the items that meet `where`. Its first `items` are the model's."""
        if not self.reads_catalog:
            return rules, None
        if catalog is None:
            flag = "--" + next(name for name in _READ_THE_CATALOG if getattr(self, name)).replace("_", "-")
            raise InputError(f"{flag} reads the catalog, but there is none. Give it with --items.")
        own, others = catalog.head(items), catalog[ITEM][items:]
        by_purchases = [PurchaseRule(NEW_IN, tags_of(catalog, name)[:items]) for name in self.each("new_in")]
        mask, strangers, boosts = None, list[tuple[str, IdTable]](), rules.preferences.boosts
        if self.where:
            mask = where_mask(catalog, self.where)
            strangers.append(("allow", IdTable.of(others.filter(mask[items:]))))
        for condition in self.each("buyers_only"):
            if not (meets := where_mask(catalog, condition, "--buyers-only")).any():
                raise InputError(f"No item meets --buyers-only {condition[:200]!r}. Check it against the catalog.")
            by_purchases.append(PurchaseRule(BUYERS_ONLY, Ragged.ranges(0, meets[:items].astype(np.int64))))
            strangers.append(("deny", IdTable.of(others.filter(meets[items:]))))
        if self.boost:
            boosts = self.boost_strength * standing_by(own, self.boost) + (0 if boosts is None else boosts)
        values = log_values(values_of(catalog, self.value), self.value_weight)[:items] if self.value else None
        reserved = [
            Reservation(places, where_mask(catalog, condition, "--reserve")[:items])
            for places, condition in self.reservations
            if condition
        ]
        return replace(
            rules,
            by_purchases=(*rules.by_purchases, *by_purchases),
            caps=(*rules.caps, *(Cap(name, groups_of(own, name), min(n, MAX_K)) for name, n in self.caps.items())),
            reserved=tuple(reserved),
            preferences=replace(rules.preferences, boosts=boosts, log_values=values if self.value_weight else None),
            strangers=(*rules.strangers, *strangers),
        ), None if mask is None else mask[:items]

    def _of_tables(self, bundle: Bundle) -> ItemRules:
        vocabulary = bundle.vocabulary
        by_default = np.arange(len(vocabulary)) < bundle.trained_items
        keyed = tuple(KeyedRule.of(name, table, vocabulary) for name, table in self.tables if table.key)
        allowing, denying = ([table for name, table in self.tables if name == rule] for rule in ("allow", "deny"))
        allow = allowing[0].rows[ITEM] if allowing else None
        deny = pl.concat([table.for_all for table in denying]) if denying else None
        if allow is not None and allowing[0].key and allowing[0].for_all.is_empty():  # it may leave every list empty
            allow = pl.concat([allow, vocabulary.ids.filter(by_default).cast(pl.String)])
        eligible = Eligible.among(vocabulary, allow, deny, bundle.new_items)
        for table in allowing[1:]:
            is_allowed = np.isin(np.arange(len(vocabulary)), codes_of(vocabulary, table.rows[ITEM]))
            eligible = eligible.within(is_allowed, vocabulary).only(is_allowed)
        removed = (
            {"allow": int((by_default & ~np.isin(np.arange(len(vocabulary)), codes_of(vocabulary, allow))).sum())}
            if allow is not None
            else {}
        )
        if deny is not None:
            removed["deny"] = len(np.setdiff1d(codes_of(vocabulary, deny), [UNKNOWN]))
        strangers = tuple((name, _of_strangers(table, vocabulary)) for name, table in self.tables)
        for table in (table for name, table in strangers if name == "deny" and table.key):
            unknown = table.rows.drop_nulls(KEY)[ITEM].unique(maintain_order=True)
            eligible = replace(eligible, unknown_ids=(*eligible.unknown_ids, *unknown))
        return ItemRules(eligible, keyed, spread_over=self.spread_over, removed=removed, strangers=strangers)

    def _require_some(self, meet_where: Mask) -> None:
        if not meet_where.any():
            raise NothingEligibleError(
                f"--where {self.where!r} leaves no item that may be listed. Check it against the catalog."
            )


def _of_strangers(table: IdTable, vocabulary: Vocabulary) -> IdTable:
    ids = table.rows[ITEM].drop_nulls().unique()
    unknown = ids.filter(codes_of(vocabulary, ids) == UNKNOWN)
    return replace(table, rows=table.rows.filter(pl.col(ITEM).is_in(unknown.implode())))
