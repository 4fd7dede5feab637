"""Rules as a user gives them, and as they apply to one model's items."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import polars as pl

from distrec.data.ragged import Floats, Ints
from distrec.data.reading.id_tables import KEY, IdTable
from distrec.data.schema import ITEM
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.recommend.eligible import MAX_K, Eligible, NothingEligibleError, codes_of
from distrec.recommend.rules.columns import groups_of, standing_by, where_mask
from distrec.recommend.rules.keyed import KeyedRule
from distrec.runtime.errors import InputError

MAX_STRENGTH = 20
NEEDS_FEATURES = "--new-slots needs a model that has learned from item features. Train it with --items."


class Cap(NamedTuple):
    column: str
    groups: Ints  # of each item, or -1
    most: int


@dataclass(frozen=True)
class ItemRules:
    eligible: Eligible
    keyed: tuple[KeyedRule, ...] = ()
    caps: tuple[Cap, ...] = ()
    boosts: Floats | None = None  # are added to the items' scores
    new_slots: int = 0
    removed: Mapping[str, int] = field(default_factory=dict)  # items, by each rule that holds for all lists


@dataclass(frozen=True)
class Rules:
    allow: IdTable | None = None
    deny: IdTable | None = None
    where: str | None = None
    max_per: Mapping[str, int] = field(default_factory=dict)
    boost: str | None = None
    boost_strength: float = 1.0
    new_slots: int = 0
    kept: tuple[tuple[str, IdTable], ...] = field(default=(), repr=False)  # a published version's allow and deny tables

    def __post_init__(self) -> None:
        def is_count(value: object, least: int) -> bool:
            return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

        if not isinstance(self.max_per, Mapping) or not all(is_count(most, 1) for most in self.max_per.values()):
            raise InputError(
                f"max_per must give columns whole numbers from 1, as in {{'brand': 2}}, not {self.max_per!r}."
            )
        if not is_count(self.new_slots, 0):
            raise InputError(f"new_slots must be a whole number, not {self.new_slots!r}.")
        strength = self.boost_strength
        if not (isinstance(strength, Real) and math.isfinite(strength) and abs(strength) <= MAX_STRENGTH):
            raise InputError(
                f"boost_strength must be a number from -{MAX_STRENGTH} to {MAX_STRENGTH}, not {strength!r}."
            )
        if not all(isinstance(each, str | None) for each in (self.where, self.boost)):
            raise InputError("where and boost must be text: a condition in SQL, and a column's name.")

    def __bool__(self) -> bool:
        return bool(self.tables or self.reads_catalog or self.new_slots)

    @property
    def tables(self) -> list[tuple[str, IdTable]]:
        return [(name, table) for name, table in (("allow", self.allow), ("deny", self.deny), *self.kept) if table]

    @property
    def bars(self) -> list[str]:
        """The rules that keep items out, in words."""
        tables = [
            f"{name} {table.source or 'a table'}" + f" by {table.key}" * bool(table.key) for name, table in self.tables
        ]
        caps = [f"max-per {name}={most}" for name, most in self.max_per.items()]
        return [*tables, *[f"where {self.where}"] * bool(self.where), *caps]

    def beside(self, published: "Rules") -> "Rules":
        """Both hold, except that a file which is given again takes the place of its published copy."""
        given = {(name, table.source) for name, table in self.tables if table.source}
        kept = tuple((name, table) for name, table in published.tables if (name, table.source) not in given)
        is_both = self.where and published.where and self.where != published.where
        where = f"({self.where}) AND ({published.where})" if is_both else self.where or published.where
        caps = {name: min(most, self.max_per.get(name, most)) for name, most in published.max_per.items()}
        return replace(self, where=where, max_per={**self.max_per, **caps}, kept=self.kept + kept)

    @property
    def reads_catalog(self) -> bool:
        return bool(self.where or self.max_per or self.boost)

    def over(self, table: pl.DataFrame | None, model: str) -> tuple[np.ndarray | None, tuple[Cap, ...], Floats | None]:
        """What the rules on the catalog's columns come to: a mask, caps and boosts."""
        if not self.reads_catalog:
            return None, (), None
        if table is None:
            raise InputError(
                "--where, --max-per and --boost read the catalog, but there is none. Give it with --items."
            )
        if self.boost and model in BASELINES:
            raise InputError(f"{model}'s scores are not log odds, so it cannot boost. Train the default model.")
        caps = tuple(Cap(name, groups_of(table, name), min(int(most), MAX_K)) for name, most in self.max_per.items())
        boosts = self.boost_strength * standing_by(table, self.boost) if self.boost else None
        return where_mask(table, self.where) if self.where else None, caps, boosts

    def require_some(self, mask: np.ndarray) -> None:
        """Of the items that meet `where`."""
        if not mask.any():
            raise NothingEligibleError(
                f"--where {self.where!r} leaves no item that may be listed. Check it against the catalog."
            )

    def for_items_of(self, bundle: Bundle) -> ItemRules:
        vocabulary = bundle.vocabulary
        mask, caps, boosts = self.over(bundle.table if self.reads_catalog else None, bundle.name)
        if self.new_slots and not bundle.item_encoder:
            raise InputError(NEEDS_FEATURES)
        by_default = np.arange(len(vocabulary)) < len(vocabulary) - bundle.new_items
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
            removed["deny"] = len(np.setdiff1d(codes_of(vocabulary, deny), [-1]))
        for table in (each for each in denying if each.key):
            unknown = table.rows.drop_nulls(KEY)[ITEM].drop_nulls().unique(maintain_order=True)
            eligible = replace(
                eligible, unknown_ids=(*eligible.unknown_ids, *unknown.filter(codes_of(vocabulary, unknown) < 0))
            )
        if mask is not None:
            removed["where"] = int((~mask[eligible.codes]).sum())
            self.require_some(mask[eligible.codes])
            eligible = eligible.only(mask)
        return ItemRules(eligible, keyed, caps, boosts, int(self.new_slots), removed)

    def added_to(self, rules: ItemRules, bundle: Bundle) -> ItemRules:
        """For one request's own `where`, `max_per` and `boost`. The eligible items stay, and so does their search."""
        mask, caps, boosts = self.over(bundle.table if self.reads_catalog else None, bundle.name)
        keyed = rules.keyed + (() if mask is None else (KeyedRule.for_all("where", mask),))
        if rules.boosts is not None:
            boosts = rules.boosts if boosts is None else rules.boosts + boosts
        return replace(rules, keyed=keyed, caps=rules.caps + caps, boosts=boosts)
