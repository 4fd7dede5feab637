"""The first step of `prepare`: the log is read, and spilled by basket and by user."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from distrec.data.event_types import MOST_TYPES, type_names
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.purchase_rules import IS_UNDONE, RETURNS, UNITS, PurchaseRules, Words
from distrec.data.preparing.spill import Partition, Spill, partitions
from distrec.data.reading.log import Log
from distrec.data.reading.orders import basket_fields, filled_in, partly_given
from distrec.data.schema import BASKET, EVENT, ITEM, PRICE, QUANTITY, TIME, USABLE, USER, WEIGHT
from distrec.runtime.artifacts import Draft

_ERASED = "belong to customers who have been erased"


@dataclass
class Intake:
    """A guest's rows make baskets but no user. `spills[USER]` has every row with a user and an item."""

    spills: dict[str, list[Spill]] = field(default_factory=dict)  # for each role that is a key, in the log's order
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    gaps: int = 0  # rows that have a basket, but lack its user or time
    event_types: set[str] = field(default_factory=set)  # of the usable rows, where they are told apart
    words: Words = field(default_factory=Words)

    def add(self, later: "Intake") -> None:
        for role, spills in later.spills.items():
            self.spills.setdefault(role, []).extend(spills)
        self.rows += later.rows
        self.gaps += later.gaps
        self.words.add(later.words)
        self.event_types |= later.event_types
        self.dropped.update(later.dropped)
        self.notes += [note for note in later.notes if note not in self.notes]


def take_in(log: Log, key: str, rules: PurchaseRules, executor: Executor) -> Intake:
    """A log is read once, unless it has gaps: a basket's other rows, which may lie anywhere, could fill those."""
    tasks = list(enumerate(log.split(executor.shares)))

    def spilled(baskets: pl.DataFrame | None) -> Intake:
        intake = Intake()
        for tasks_intake in executor.map(partial(_spill, key, rules, executor.scratch, baskets), tasks):
            intake.add(tasks_intake)
        return intake

    if not (first := spilled(None)).rows:
        raise log.no_rows()
    rules.require_plain(first.words)
    if first.words.name_purchases != rules.names_purchases:  # which the first rows did not show
        return take_in(log, key, replace(rules, names_purchases=first.words.name_purchases), executor)
    if not first.gaps:
        return first
    is_whole = not (first.dropped[f"have no {ITEM}"] or first.dropped[_ERASED] or EVENT in log.schema)
    if key == BASKET and is_whole:  # so every row is spilled by basket already
        spills = first.spills[BASKET]
    else:
        spills = [spill for found in executor.map(partial(_spill_fields, executor.scratch), tasks) for spill in found]
    baskets = pl.concat(executor.map(_partly_given, executor.shares(partitions(spills, rules.settings.shard_rows))))
    if baskets.is_empty():
        return first
    intake = spilled(baskets)
    intake.notes.append(f"{len(baskets):,} baskets have their user or time on only some rows. It holds for all.")
    return intake


def _spill_fields(scratch: Draft, task: tuple[int, Log]) -> list[Spill]:
    number, log = task
    spills: list[Spill] = []
    for batch in log.batches(may_be_empty=True):
        if len(rows := batch.select(BASKET, *basket_fields(log.schema)).drop_nulls(BASKET).unique()):
            spills.append(Spill.write(scratch.file(f"fields-{number}-{len(spills)}.arrow"), rows, BASKET))
    return spills


def _partly_given(share: Sequence[Partition]) -> pl.DataFrame:
    return pl.concat(partly_given(partition.read()) for partition in share)


def _spill(
    key: str, rules: PurchaseRules, scratch: Draft, baskets: pl.DataFrame | None, task: tuple[int, Log]
) -> Intake:
    number, log = task
    intake = Intake({role: [] for role in (key, USER) if role in log.schema}, notes=log.notes)
    has_types = EVENT in log.schema and rules.tells_events_apart
    for batch in log.batches(may_be_empty=True):
        batch = batch if baskets is None else filled_in(batch, baskets)
        intake.rows += (read := len(batch))
        batch = log.erased.removed_from(batch, USER)
        intake.dropped[_ERASED] += read - len(batch)
        marked = rules.marked(batch, intake.dropped, intake.words)
        if gaps := [pl.col(role).is_null() for role in basket_fields(log.schema) if batch[role].has_nulls()]:
            intake.gaps += batch.select(pl.any_horizontal(gaps) & pl.col(BASKET).is_not_null()).sum().item()
        intake.dropped[f"have no {key}"] += int((marked[key].is_null() & marked[USABLE]).sum())
        if has_types and len(intake.event_types) <= MOST_TYPES:
            intake.event_types |= set(type_names(marked[EVENT].filter(marked[USABLE]).unique()).drop_nulls())
        for role, spills in intake.spills.items():
            context = (BASKET, QUANTITY, PRICE) if role == USER else [USER]
            columns = [
                name
                for name in (ITEM, TIME, WEIGHT, *[EVENT] * has_types, *context, UNITS, IS_UNDONE)
                if name in marked
            ]
            rows = marked.select(role, *columns, USABLE).drop_nulls([role, ITEM])
            if role == BASKET and USER in rows and intake.dropped[RETURNS]:  # a customer's are settled by customer
                rows = rows.with_columns(pl.when(pl.col(USER).is_null() | (pl.col(UNITS) > 0)).then(UNITS).otherwise(0))
            if len(rows):
                spills.append(Spill.write(scratch.file(f"{role}-{number}-{len(spills)}.arrow"), rows, role))
    return intake
