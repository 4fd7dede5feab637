"""From an event log to shards, vocabularies and every user's history, one partition at a time."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from distrec.data.event_types import EventTypes
from distrec.data.prepared import ALL_ITEMS, TRAIN_ITEMS, Prepared
from distrec.data.preparing.atem_protocol import cut_as_in_paper
from distrec.data.preparing.customers import CustomerPlan, write_customers
from distrec.data.preparing.events import tidy_events
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.id_checks import IdChecks, far_too_common
from distrec.data.preparing.intake import Intake, take_in
from distrec.data.preparing.items import code_items
from distrec.data.preparing.limits import check_catalog, check_groups
from distrec.data.preparing.outliers import outlying_users
from distrec.data.preparing.purchase_rules import RETURNS, UNDONE, PurchaseRules
from distrec.data.preparing.returns import cancel_returned
from distrec.data.preparing.settings import DataSettings
from distrec.data.preparing.sharding import write_shards
from distrec.data.preparing.slices import Cuts
from distrec.data.preparing.spill import partitions
from distrec.data.preparing.window import within_window
from distrec.data.reading.log import Log
from distrec.data.reading.plain_words import Meaning, meaning_of_event
from distrec.data.schema import BASKET, BASKETS, ITEM, TEST, TIME, TRAIN, USER, WEIGHT
from distrec.data.shards import Windows
from distrec.runtime.artifacts import Draft
from distrec.runtime.errors import InputError


def write_prepared(
    log: Log, unit: str, settings: DataSettings, draft: Draft, executor: Executor, earlier: Prepared | None = None
) -> None:
    """Write the stage's files into `draft`, and what was read, dropped and cut into its details."""
    _check_settings(log, unit, settings)
    # Where the log lacks the unit's own key the other serves: a user as one basket, or a session as a history.
    key = next(role for role in ((BASKET, USER) if unit == BASKETS else (USER, BASKET)) if role in log.schema)
    checks, rules = IdChecks(log.settings), PurchaseRules.for_log(log, settings, reads_context=unit != BASKETS)
    while True:  # again whenever the whole log shows that some ids must be read otherwise
        log = log.repaired(repairs := checks.repairs)
        intake = take_in(log, key, rules, executor)
        checks.check_users(partitions(intake.spills.get(USER, []), settings.shard_rows), executor)
        if checks.repairs != repairs:
            continue
        check_groups(intake.spills)
        _settle_returns(intake, key, settings, executor)
        types, at_intake = _event_types(intake, settings), intake.dropped.copy()
        events = tidy_events(intake, key, unit, settings, log.schema[ITEM], executor, types=types)
        check_catalog(len(events.ids), settings.max_items)  # each task has checked only its own
        checks.check_items(events.ids)
        checks.check_baskets(events.baskets)
        if checks.repairs == repairs:
            break
    intake.notes += [*checks.notes, *checks.warnings, *_mostly_keyless(intake, key)]
    outliers = list[Any]()
    while True:  # again whenever the cuts show a customer who outweighs the rest
        window = None
        if outliers:
            intake.dropped = at_intake.copy()
            events = tidy_events(intake, key, unit, settings, log.schema[ITEM], executor, outliers, types)
        if settings.follows_atem:
            events, cuts = cut_as_in_paper(events, intake, settings, executor)
            settings = replace(settings, min_count=1)  # filtering again would leave new single-item baskets
            break
        if events.cut_by_time and log.schema[TIME] == pl.Datetime:
            events, window = within_window(events, settings, intake.dropped, executor)
        cuts = Cuts.find(events, settings.held_out_rows(events.rows), executor, earlier.test_cut if earlier else None)
        periods = cuts.periods(events, settings, window.span if window else None)
        # Most logs have no user who is busy enough for a count by period.
        periods = [each for each in periods if checks.most_rows > settings.max_user_share * each.rows]
        if not (found := outlying_users(intake.spills.get(USER, []), periods, outliers, settings, executor)):
            break
        outliers += found
    are_orders = key == BASKET and unit == BASKETS and settings.protocol == "time"
    items = code_items(events, cuts, settings.min_count, executor, settings.max_basket_share if are_orders else 1)
    intake.dropped.update({settings.carrier_reason(item): rows for item, rows in items.carriers.items()})
    intake.dropped[settings.rare_reason] += events.rows - int(items.full.counts.sum()) - sum(items.carriers.values())
    intake.notes += far_too_common(items.full, events.baskets)
    windows = None if unit == BASKETS else Windows(settings.future, sliding=not settings.follows_mdn)
    slices = write_shards(events, cuts, items.codes, windows, draft, executor)
    if not slices[TRAIN].instances:
        dropped = "".join(f"Dropped {rows:,} rows that {reason}. " for reason, rows in (+intake.dropped).items())
        warnings = "".join(f"{note} " for note in intake.notes if note.startswith("Warning"))
        raise InputError(
            f"No {key} in the log's train slice has two items, so there is nothing to learn from. {dropped}{warnings}"
            f"Check --{key}-col, --item-col and data.min_count, or give a longer log."
        )
    items.train.write(draft.file(TRAIN_ITEMS))
    items.full.write(draft.file(ALL_ITEMS))
    replayed, span = cuts if settings.protocol == "time" else None, window.span if window else None
    plan = CustomerPlan(
        key,
        unit,
        draft,
        replayed,
        events.cut_by_time,
        events.positions_in_baskets,
        span,
        outliers,
        types,
        checks.maybe_guests,
    )
    purchases = write_customers(plan, partitions(intake.spills.get(USER, []), settings.shard_rows), executor)
    if purchases and earlier and earlier.timeline:  # its rankers read ages in this unit
        purchases["timeline"]["period"] = earlier.timeline.period

    def printable(time: int) -> str | None:
        return str(pl.Series([time]).cast(log.schema[TIME]).item()) if events.cut_by_time else None

    firsts = {name: printable(time) for name, (time, _) in cuts.firsts.items()}
    draft.details.update(
        log={"files": log.files, "columns": log.columns, "rows": intake.rows, "notes": intake.notes}
        | {"snapshots": log.snapshots},
        dropped=dict(+intake.dropped),
        id_repairs=asdict(repairs),
        intake={"event_words": sorted(intake.words.events), "maybe_guests": checks.maybe_guests},
        unit=unit,
        purchases=purchases,
        event_types=types and asdict(types),
        windows=windows and asdict(windows),
        items={"train": len(items.train), "all": len(items.full)},
        cut_by="time" if events.cut_by_time else "hash",
        test_cut=list(cuts.firsts[TEST]) if TEST in cuts.firsts else None,
        last_time=printable(cuts.last_time),
        ending=window.ending() if window else None,
        slices={name: {"from": firsts.get(name)} | asdict(summary) for name, summary in slices.items()},
    )


def _settle_returns(intake: Intake, key: str, settings: DataSettings, executor: Executor) -> None:
    if 2 * (returns := intake.dropped[RETURNS]) > intake.rows:
        raise InputError(
            f"{returns:,} of the log's {intake.rows:,} rows look like returns. If its sales are written as negative "
            "amounts, add --set data.drop_returns=false."
        )
    if (returns or intake.dropped[UNDONE]) and intake.spills[key]:
        cancel_returned(intake.spills, key, settings.shard_rows, intake.dropped, executor)


def _event_types(intake: Intake, settings: DataSettings) -> EventTypes | None:
    """Where a setting tells them apart, or purchases stand among other events."""
    is_purchase = {meaning_of_event(name) == Meaning.PURCHASE for name in intake.event_types}
    if not (settings.tells_events_apart or len(is_purchase) > 1):
        return None
    types = EventTypes.of(intake.event_types, settings)
    if context := [f"{intake.words.events[name]:,} {name!r}" for name in types.names if name not in types.predicted]:
        predicted = ", ".join(f"{intake.words.events[name]:,} {name!r}" for name in types.predicted)
        intake.notes.append(f"Lists are for {predicted} rows. {', '.join(context)} rows are only context.")
    return types


def _mostly_keyless(intake: Intake, key: str) -> Iterator[str]:
    if 2 * intake.dropped[f"have no {key}"] > intake.rows:
        remedy = "add --set log.fill_down=true" if key == BASKET else "name the order's id in --basket-col"
        histories = " To read each user's history instead, add --basket-col none." * (len(intake.spills) > 1)
        yield f"Warning: most rows have no {key}. If it stands only on an order's first row, {remedy}.{histories}"


def _check_settings(log: Log, unit: str, settings: DataSettings) -> None:
    if (settings.tells_events_apart or WEIGHT in log.schema) and unit == BASKETS:
        raise InputError(
            "Only a history model tells events apart, or weighs them. Use --model mdn, or leave --model out."
        )
    if settings.follows_mdn and unit == BASKETS:
        raise InputError("data.protocol = mdn-paper cuts histories, not baskets. Add --model mdn, or remove it.")
    if settings.follows_atem and unit != BASKETS:
        raise InputError("data.protocol = atem-paper cuts baskets, not histories. Add --model atem, or remove it.")
    if (settings.follows_atem or settings.window_days) and log.schema.get(TIME) != pl.Datetime:
        setting = "data.protocol = atem-paper" if settings.follows_atem else "data.window_days"
        raise InputError(
            f"{setting} counts days, but the log has no dates. Name a column of dates with --time-col, "
            "give numbers a --time-format (%s for seconds since 1970), or remove that setting."
        )
