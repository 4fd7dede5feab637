"""Which of a log's rows are purchases, by their event types, their statuses and their amounts."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from distrec.data.event_types import MOST_TYPES, type_names
from distrec.data.preparing.settings import DataSettings
from distrec.data.reading.columns import flag_for
from distrec.data.reading.formats.table import shortened
from distrec.data.reading.id_repairs import JOINT
from distrec.data.reading.log import Log
from distrec.data.reading.plain_words import Meaning, meaning_of_event, meaning_of_status
from distrec.data.schema import BASKET, EVENT, ITEM, PRICE, QUANTITY, RATING, STATUS, TIME, USABLE, WEIGHT
from distrec.runtime.errors import InputError

UNITS = "units"  # that a row buys, or, if negative, returns
IS_UNDONE = "is_undone"  # by its status, which may be news of a line that an earlier row has as bought
UNDONE = "were cancelled or refunded (data.statuses)"
RETURNS = "are returns (data.drop_returns)"


@dataclass
class Words:
    """The event types and statuses that some rows have, as far as a column of them may have."""

    events: Counter[str] = field(default_factory=Counter)
    statuses: set[str] = field(default_factory=set)

    def add(self, later: "Words") -> None:
        if len(self.events) <= MOST_TYPES:
            self.events.update(later.events)
        if len(self.statuses) <= MOST_TYPES:
            self.statuses |= later.statuses

    @property
    def name_purchases(self) -> bool:
        return Meaning.PURCHASE in map(meaning_of_event, self.events)


@dataclass(frozen=True)
class PurchaseRules:
    settings: DataSettings
    reads_context: bool  # whether the model can take views for what they are
    names_purchases: bool = False  # if no event type says "purchase", as with a site's articles, all count alike

    @classmethod
    def for_log(cls, log: Log, settings: DataSettings, reads_context: bool) -> Self:
        """As its first rows suggest."""
        rules, words = cls(settings, reads_context), Words()
        if EVENT in log.schema and (rows := next(log.chunks(), None)) is not None:
            rules._of_type(rows, words)
        return replace(rules, names_purchases=words.name_purchases)

    @property
    def tells_events_apart(self) -> bool:
        by_words = self.names_purchases and self.reads_context and not self.settings.chooses_events
        return self.settings.tells_events_apart or by_words

    def marked(self, rows: pl.DataFrame, dropped: Counter[str], words: Words) -> pl.DataFrame:
        """With USABLE, and UNITS if any row could be a return. A row that fails is counted under its first reason.

        Rows that say nothing of what their user has are left out altogether.
        """
        settings, of_type = self.settings, self._of_type(rows, words)
        is_return, rules = of_type[Meaning.RETURN], dict[str, pl.Expr | pl.Series]()
        is_left_out = pl.repeat(False, len(rows), eager=True)
        if EVENT in rows and not settings.chooses_events:
            rules["remove an item from a cart or list (data.events)"] = ~(is_left_out := of_type[Meaning.REMOVAL])
            if self.names_purchases and not self.reads_context:
                rules["are views or other events than purchases (data.events)"] = ~of_type[Meaning.INTEREST]
                is_left_out = is_left_out | of_type[Meaning.INTEREST]
            if self.names_purchases:
                rules["have no event type"] = rows[EVENT].is_not_null()
        rules = {f"have no {role}": rows[role].is_not_null() for role in (ITEM, TIME) if role in rows} | rules
        if settings.drop_returns and {EVENT, QUANTITY, PRICE} & set(rows.columns):
            units = pl.col(QUANTITY).fill_null(1) if QUANTITY in rows else pl.lit(1)
            is_refund = pl.lit(is_return) | ((pl.col(PRICE) < 0).fill_null(False) if PRICE in rows else False)
            is_no_sale = of_type[Meaning.INTEREST] | of_type[Meaning.REMOVAL]
            signed = pl.when(is_refund).then(-units.abs().replace(0, 1)).otherwise(units)
            rows = rows.with_columns(pl.when(is_no_sale).then(0).otherwise(signed).cast(pl.Float32).alias(UNITS))
            rules[RETURNS] = rows[UNITS] >= 0
            rules["have a quantity of zero (data.drop_returns)"] = (rows[UNITS] != 0) | is_no_sale
        if STATUS in rows:
            is_undone, is_unwanted = self._by_status(rows[STATUS], words)
            rules[UNDONE] = ~is_undone
            rules[f"have a status other than {', '.join(settings.wanted_statuses)} (data.statuses)"] = ~is_unwanted
            if BASKET in rows and TIME in rows:
                rows = rows.with_columns(is_undone.alias(IS_UNDONE))
        if wanted := settings.event_types:
            reason = f"have an event type other than {', '.join(wanted)} (data.events)"
            rules[reason] = type_names(rows[EVENT]).is_in(wanted)
        if (least := settings.min_rating) is not None:
            rules[f"lack a rating of {least:g} or more (data.min_rating)"] = pl.col(RATING) >= least
        if WEIGHT in rows:
            rules["have a negative weight (log.weight_col)"] = pl.col(WEIGHT).fill_null(1) >= 0
        passed = pl.repeat(True, len(rows), eager=True)
        for reason, rule in rules.items():
            passed, before = passed & rows.select(rule.fill_null(False)).to_series(), passed
            dropped[reason] += int((before & ~passed).sum())
        rows = rows.with_columns(passed.alias(USABLE))
        return rows.filter(~is_left_out) if is_left_out.any() else rows

    def require_plain(self, words: Words) -> None:
        """One word throughout tells nothing apart, and so need not be plain."""
        unclear = [name for name in words.events if not meaning_of_event(name)]
        if unclear and len(words.events) > 1 and not self.settings.chooses_events:
            raise InputError(
                f"It is not plain whether the event types {_listed(unclear)} are purchases. The log has "
                f"{_listed(words.events)}. Name the purchases in data.events, or in data.predicted_events to keep the "
                f"others as context. If all count alike, add {flag_for(EVENT)}=none."
            )
        unclear = [name for name in words.statuses if not meaning_of_status(name)]
        if unclear and len(words.statuses) > 1 and not self.settings.wanted_statuses:
            raise InputError(
                f"It is not plain whether orders with the status {_listed(unclear)} were bought. The log has "
                f"{_listed(words.statuses)}. Name those that were in data.statuses, or add {flag_for(STATUS)}=none."
            )

    def _of_type(self, rows: pl.DataFrame, words: Words) -> dict[Meaning, pl.Series]:
        """Which rows have each meaning. A type that a setting asks for is never a return."""
        if EVENT not in rows:
            return dict.fromkeys(Meaning, pl.repeat(False, len(rows), eager=True))
        counts = rows[EVENT].drop_nulls().value_counts(name="rows")
        names, asked = type_names(counts[EVENT]).to_list(), self.settings.named_events
        for name, count in zip(names[: MOST_TYPES + 1], counts["rows"], strict=False):
            words.events[name] += count
        meanings = [meaning_of_event(name) for name in names]
        meanings = [
            None if m == Meaning.RETURN and name in asked else m for name, m in zip(names, meanings, strict=True)
        ]
        chosen = {
            each: counts[EVENT].filter(pl.Series([m == each for m in meanings], dtype=pl.Boolean)) for each in Meaning
        }
        return {each: rows[EVENT].is_in(values.implode()).fill_null(False) for each, values in chosen.items()}

    def _by_status(self, statuses: pl.Series, words: Words) -> list[pl.Series]:
        """Which rows were undone, and which lack a wanted status. A row may have several."""
        wanted, undone, unwanted = self.settings.wanted_statuses, [], []
        for joined in statuses.drop_nulls().unique():
            names = {name for name in (each.strip().lower() for each in joined.split(JOINT)) if name}
            words.add(Words(statuses=names))
            if Meaning.RETURN in map(meaning_of_status, names - set(wanted)):
                undone.append(joined)
            if wanted and not names & set(wanted):
                unwanted.append(joined)
        chosen = (pl.Series(each, dtype=pl.String).implode() for each in (undone, unwanted))
        return [statuses.is_in(each).fill_null(False) for each in chosen]


def _listed(words: Collection[str]) -> str:
    return ", ".join(repr(shortened(word, 30)) for word in sorted(words)[:10]) + ", ..." * (len(words) > 10)
