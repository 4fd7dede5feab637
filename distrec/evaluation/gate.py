"""What a run must show before it replaces the live one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import polars as pl
import pyarrow.parquet as pq

from distrec.data.prepared import Prepared
from distrec.data.schema import QUERY
from distrec.evaluation.bootstrap import Estimate
from distrec.evaluation.evaluator import ANONYMOUS
from distrec.evaluation.settings import POPULAR, listed
from distrec.evaluation.verdict import RELATIONS, describe, standing_of
from distrec.runtime.artifacts import Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import PART
from distrec.runtime.settings import setting

CheckName = Literal["popularity", "baselines", "volume", "ids", "last_day", "live"]
_THIN_DAY = 1 / 3  # of the usual rows


@dataclass(frozen=True)
class PublishSettings:
    to: str | None = setting(None, "The store's folder or URI.", min_length=1)
    export: str | list[str] | None = setting(None, "Databases or Delta tables that get the lists once they are live.")
    keep: int = setting(7, "Versions that the store keeps, and run folders that `nightly` keeps.", ge=2)
    min_volume: float = setting(
        0.5, "The least share of the live version's rows, lists and listable items.", ge=0, le=1
    )
    waive: str | list[str] = setting("", "Checks that may fail, from `popularity,baselines,volume,ids,last_day,live`.")

    def __post_init__(self) -> None:
        if unknown := [name for name in self.waived if name not in get_args(CheckName)]:
            raise InputError(f"publish.waive cannot hold {unknown[0]}. Choose from {', '.join(get_args(CheckName))}.")

    @property
    def exports(self) -> list[str]:
        return [self.export] if isinstance(self.export, str) else self.export or []

    @property
    def waived(self) -> list[str]:
        return listed(self.waive)


class Check(NamedTuple):
    name: CheckName
    passed: bool
    sentence: str


def against_popularity(results: dict[str, Any]) -> Check:
    """Being ahead by luck does not count, as a model of noise is so half the time."""
    if results["standing"] == "unknown":
        return Check("popularity", False, results["verdict"])
    model, metric, above = results["model"], results["headline"], results["above_popularity"]
    ours, theirs = (results["metrics"][name][metric] for name in (model, POPULAR))
    relation = "is above" if above else "is not clearly above"
    return Check("popularity", above, f"{model} {relation} popularity: {metric} {ours:.4f} against {theirs:.4f}.")


def of_report(results: dict[str, Any], task: str, live: dict[str, Any] | None) -> list[Check]:
    """From each one's metrics.json. In some shops nothing beats bestsellers, so customers' lists need only be level."""
    anonymous = results | results.get(ANONYMOUS, {})
    if task == ANONYMOUS:
        return [against_popularity(anonymous), against_baselines(anonymous)]
    results = results | results["customers"][task]
    model, metric, difference = results["model"], results["headline"], Estimate(**results["against_bestsellers"])
    rival, ours = f"recent bestsellers, for {results['title']}", results["metrics"][model][metric]
    popularity = _not_behind("popularity", model, rival, metric, ours, difference)
    has_no_signal = anonymous["standing"] == "no-signal" and not results["above_popularity"]
    if has_no_signal and live and live.get(ANONYMOUS, live)["above_popularity"]:
        cause = "The live version was above it. Are the export's columns mixed up?"
        popularity = Check("popularity", False, f"{against_popularity(anonymous).sentence} {cause}")
    return [popularity, against_baselines(results)]


def against_baselines(results: dict[str, Any]) -> Check:
    if (best := results["best_baseline"]) is None:
        return Check("baselines", True, "No baseline was measured.")
    model, metric = results["model"], results["headline"]
    ours, difference = results["metrics"][model][metric], Estimate(**results["difference"][metric])
    return _not_behind("baselines", model, f"the best baseline, {best}", metric, ours, difference)


def against_live(model: str, metric: str, ours: float, difference: Estimate, cases: int) -> Check:
    rival = f"the live model, on {cases:,} cases that neither has seen"
    return _not_behind("live", model, rival, metric, ours, difference)


def sizes_of(lists: Manifest | None) -> dict[str, int]:
    """As its files show them: a query that the rules left nothing has no list."""
    sizes = Counter({"lists": 0, "rows in its lists": 0})
    for file in map(lists.file, lists.names(PART)) if lists else ():
        queries = _column(file, QUERY)
        sizes.update({"lists": queries.n_unique(), "rows in its lists": len(queries)})
    eligible = lists and lists["eligible_items"]
    return dict(sizes) | ({"listable items": eligible} if eligible else {})


def of_volume(ours: dict[str, int], live: dict[str, int], least_share: float) -> Check:
    """Both hold counts, by the name of what was counted."""
    live = {what: count for what, count in live.items() if what in ours}
    passed = all(ours[what] >= least_share * count for what, count in live.items())
    counts = ", and ".join(f"{ours[what]:,} {what} against {count:,}" for what, count in live.items() if count)
    rule = "" if passed else f" That is less than {least_share:.0%} (publish.min_volume)."
    return Check("volume", passed, f"The run has {counts} in the live version.{rule}")


def of_stale_log(ours: Manifest, live: Manifest, needs_new_rows: bool) -> Check | None:
    """A failed check, if our prepared log ends before the live one or, where it `needs_new_rows`, no later."""
    progress, end = _progress(ours, live), live["last_time"]
    if progress < 0:
        ends = f"It ends at {ours['last_time']}, and the live version's at {end}"
        return Check("volume", False, f"The log has gone back. {ends}. Is it an old export?")
    if progress == 0 and needs_new_rows:
        ending = f", which ends at {end}" if end else ""
        return Check("volume", False, f"The log has no rows beyond the live version's{ending}. Has its export stopped?")
    return None


def of_ids(ours: Prepared, live: Prepared) -> Check:
    """The shop could not use lists under other ids, and the live model would lose every comparison."""
    least_share = _time_in_common(ours.manifest, live.manifest) / 2
    for role, ids, live_ids in zip(("item", "customer"), _ids(ours), _ids(live), strict=True):
        new = ids.filter(~ids.is_in(live_ids.implode()))
        if len(live_ids) and len(ids) and len(ids) - len(new) <= least_share * (min(len(ids), len(live_ids)) - 1):
            lacks = f"the live version lacks {len(new):,} of the log's {len(ids):,}, such as {new[0]!r}"
            return Check("ids", False, f"The {role} ids have changed: {lacks}. Does the shop know them by these?")
    return Check("ids", True, "The log's items and customers have the ids that the live version knows.")


def of_last_day(ours: Manifest, live: Manifest) -> Check:
    """An export that is made early every morning always ends in a thin day."""
    share, live_share = _last_day_share(ours), _last_day_share(live)
    is_habit = live_share < _THIN_DAY and share >= live_share / 2
    if share < _THIN_DAY and not is_habit:
        return Check("last_day", False, _thin_day(ours))
    return Check("last_day", True, "The log's last day is not cut short.")


def log_warnings(log: Manifest) -> Iterator[str]:
    """What may be a fault of the export, or may be the shop's real day."""
    yield from (note.removeprefix("Warning: ") for note in log["log"]["notes"] if note.startswith("Warning: "))
    for reason, rows in log["dropped"].items():
        if any(f"data.max_{what}" in reason for what in ("gap_days", "user_share", "basket_share")):
            yield f"{rows:,} rows were dropped that {reason}."
    if _last_day_share(log) < _THIN_DAY:
        yield _thin_day(log)


def _last_day_share(log: Manifest) -> float:
    ending = log["ending"]
    return ending["last_day_rows"] / ending["usual_day_rows"] if ending else 1


def _thin_day(log: Manifest) -> str:
    return (
        f"The log's last day, {log['last_time'][:10]}, has {log['ending']['last_day_rows']:,} rows, "
        f"far below the usual {log['ending']['usual_day_rows']:,}. Is its export complete?"
    )


def _ids(log: Prepared) -> tuple[pl.Series, pl.Series]:
    """Of its items and of its users, as text."""
    users = [_column(file, QUERY).cast(pl.String) for file in log.user_queries()]
    return log.full_vocabulary().ids.cast(pl.String), pl.concat([pl.Series(dtype=pl.String), *users])


def _column(file: Location, name: str) -> pl.Series:
    with file.open() as source:
        return pl.Series(pq.read_table(source, columns=[name])[name])


def _time_in_common(ours: Manifest, live: Manifest) -> float:
    """As a share of our log's span, or 1 with no dates. Logs of different weeks need share few of their customers."""
    mine, theirs = (log["ending"] or {} for log in (ours, live))
    if not (theirs and (start := mine.get("first_day"))):
        return 1
    return min(max((theirs["full_until"] - start) / max(mine["full_until"] - start, 1), 0), 1)


def _progress(ours: Manifest, live: Manifest) -> int:
    """1 if our log goes on past the live one, 0 if it ends as that does, and -1 if it ends earlier."""
    rows, live_rows = ours["log"]["rows"], live["log"]["rows"]
    end, live_end = _instant(ours["last_time"]), _instant(live["last_time"])
    if end is None or type(end) is not type(live_end):
        return int((rows, end) != (live_rows, live_end))
    if ours["ending"] and live["ending"]:
        end, live_end = (ours["ending"]["full_until"], end), (live["ending"]["full_until"], live_end)
    elif rows > live_rows and ours["test_cut"] and live["test_cut"] and ours["test_cut"] > live["test_cut"]:
        return 1  # a log whose last days were not measured may end in a stray
    if end < live_end and rows != live_rows:  # under other filters one and the same log may end a little earlier
        return -1
    return int(end > live_end)


def _instant(time: str | None) -> Any:
    """A number, or an ISO time, which sorts as text."""
    return int(time) if time and time.lstrip("-").isdigit() else time


def _not_behind(name: CheckName, model: str, rival: str, metric: str, ours: float, difference: Estimate) -> Check:
    standing = standing_of(difference)
    both = f"{metric} {ours:.4f} against {abs(ours - difference.value):.4f}"
    return Check(name, standing != "behind", f"{model} {RELATIONS[standing]} {rival}: {both} ({describe(difference)}).")
