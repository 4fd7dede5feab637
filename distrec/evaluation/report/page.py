"""The report's HTML, from an evaluation's figures and examples."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from distrec.data.reading.names import ItemNames
from distrec.evaluation.backtest_measures import CUSTOMERS
from distrec.evaluation.evaluator import ANONYMOUS
from distrec.evaluation.report.customers import Customer
from distrec.evaluation.report.examples import Example
from distrec.evaluation.report.figures import Figures
from distrec.evaluation.verdict import FEWEST_GROUPS, beside_recall, shipped_figures


def render_page(
    results: dict[str, Any], examples: list[Example], names: ItemNames, shown: Sequence[Customer] = ()
) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"count": "{:,}".format, "share": "{:.1%}".format, "figure": _figure, "number": _number}
    templates.filters["plainly"] = lambda value, name: format(value, ",.2f" if name in ("variety", "value") else ".1%")
    results = {"customers": {}, "customer_notes": [], "advice": [], "judged": ANONYMOUS} | results
    k, shipped = cutoff(results), dict[str, Any](rules=[], value_curve=[]) | shipped_figures(results)
    kinds = shipped["slices"].get(CUSTOMERS, [])
    shipped["slices"] = {CUSTOMERS: [each for each in kinds if each["count"] >= FEWEST_GROUPS]}
    tasks = sorted(results["customers"], key=lambda task: task != results["judged"])
    return templates.get_template("page.html").render(
        results,
        replayed={task: Figures(results | results["customers"][task]) for task in tasks},
        k=k,
        shipping=Figures(shipped),
        beside=[results["headline"], *beside_recall(shipped)],
        shown=shown,
        too_few=[each for each in kinds if each["count"] < FEWEST_GROUPS],
        accuracy=list(dict.fromkeys([results["headline"], "recall@10", "recall@50", f"ndcg@{k}", "mrr@50"])),
        figures=Figures(results),
        of_new_items=Figures(results | results["new_items"]) if "new_items" in results else None,
        examples=examples,
        names=names,
    )


def cutoff(results: dict[str, Any]) -> int:
    """The length of the lists that the verdict is about."""
    return int(results["headline"].partition("@")[2])


def _figure(value: float, metric: str, signed: bool = False) -> str:
    """Popularity is a count of events, and every other metric a share or an amount."""
    return format(value, ("+" if signed else "") + (",.1f" if metric.startswith("popularity") else ".4f"))


def _number(value: float, signed: bool = False) -> str:
    sign = "+" if signed else ""
    if isinstance(value, int):
        return format(value, f"{sign},")
    return format(value, sign + (".1g" if 0 < abs(value) < 0.005 else ",.2f"))
