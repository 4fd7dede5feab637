"""What the figures allow one to say, in a line."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from distrec.evaluation.bootstrap import Bootstrap, Estimate
from distrec.evaluation.evaluator import ANONYMOUS
from distrec.evaluation.measures import Figure
from distrec.evaluation.settings import POPULAR

Standing = Literal["ahead", "level", "behind", "no-signal", "unknown"]
FEWEST_GROUPS = 30  # a bootstrap over fewer gives intervals that are far too narrow
_CEILING = 0.95  # of popularity's recall, past which a better model has no room to show it
RELATIONS = {"ahead": "beats", "level": "is level with", "behind": "is behind"}


class Verdict(NamedTuple):
    standing: Standing
    sentence: str
    best_baseline: str | None = None
    above_popularity: bool = False


NO_CASES = Verdict(
    "unknown", "The test slice is empty, so nothing was measured. The log is too small, or data.test_share is 0."
)


def verdict(
    bootstrap: Bootstrap,
    metric: str,
    model: str,
    baselines: Sequence[str],
    groups: int,
    group_name: str,
    popular: str = POPULAR,
) -> Verdict:
    figure, selling = Figure(metric), "popularity" if popular == POPULAR else "recent bestsellers"
    values = {name: bootstrap.estimate(name, figure).value for name in (model, *baselines)}
    best = max(baselines, key=values.__getitem__, default=None)
    ours = f"{metric} {values[model]:.4f}"
    if groups < FEWEST_GROUPS or best is None:
        reason = f"{groups} test {group_name} are too few to compare it" if best else "no baseline ran beside it"
        return Verdict("unknown", f"{model} has {ours}, but {reason}.", best)
    # The more rivals popularity has, the likelier that one is lucky. So they share the 5% risk.
    rivals = [name for name in values if name != popular]
    above = [name for name in rivals if bootstrap.estimate(name, figure, popular, 0.05 / len(rivals)).low > 0]
    if not above and metric.startswith("recall") and values[popular] > _CEILING:
        remedy = "Lists this long hold nearly every target, so set a smaller evaluate.k."
        theirs = f"{selling if popular == POPULAR else popular} has {values[popular]:.4f}"
        return Verdict("unknown", f"{model} has {ours}, but {theirs}. {remedy}", best)
    difference = bootstrap.estimate(model, figure, minus=best)
    standing = standing_of(difference)
    if not above and (popular == POPULAR or standing != "behind"):
        beside = "" if model == popular else f", and {popular} {values[popular]:.4f}"
        doubt = f" With {groups:,} {group_name}, that gap may be chance." if values[model] > values[popular] else ""
        return Verdict("no-signal", f"Nothing beat {selling}: {model} has {ours}{beside}.{doubt}", best)
    sentence = (
        f"{model} {RELATIONS[standing]} the best baseline, {best}: {ours} against {values[best]:.4f} "
        f"({describe(difference)})"
    )
    if model not in (*above, popular):
        sentence += f", and not clearly above {selling}"
    elif popular not in (model, best) and values[popular] > 0:
        whose = "popularity's" if popular == POPULAR else f"that of {selling}"
        sentence += f", and {values[model] / values[popular]:.2f} times {whose}"
    return Verdict(standing, f"{sentence}.", best, model in above)


def standing_of(difference: Estimate) -> Standing:
    return "ahead" if difference.low > 0 else "behind" if difference.high < 0 else "level"


def describe(difference: Estimate) -> str:
    return f"{difference.value:+.4f}, 95% interval {difference.low:+.4f} to {difference.high:+.4f}"


def judged_task(customers: dict[str, Any], shipped: str) -> str:
    """`customers` is that section of metrics.json. With no verdict there, the anonymous cases give one."""
    return shipped if shipped in customers and customers[shipped]["standing"] != "unknown" else ANONYMOUS


def shipped_figures(results: dict[str, Any]) -> dict[str, Any]:
    """metrics.json, with the figures that its verdict is on at the top."""
    return results | results.get("customers", {}).get(results.get("judged"), {}) | results.get("shipped", {})


def beside_recall(figures: dict[str, Any]) -> list[str]:
    """The metrics that stand beside the headline, as far as they were measured."""
    k, measured = figures["headline"].partition("@")[2], figures["metrics"].get(figures["model"], {})
    return [metric for name in ("variety", "coverage", "bestsellers", "value") if (metric := f"{name}@{k}") in measured]
