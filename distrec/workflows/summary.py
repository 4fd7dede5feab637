"""An evaluation as the console shows it: the lists that ship, and last of all the report's own verdict."""

from collections.abc import Sequence
from typing import Any

from distrec.evaluation.evaluator import ANONYMOUS
from distrec.evaluation.verdict import beside_recall, shipped_figures
from distrec.runtime.console import Console
from distrec.runtime.run_layout import REPORT
from distrec.workflows.run import Run


def summarise(run: Run, results: dict[str, Any]) -> None:
    if (shipped := shipped_figures(results))["metrics"]:
        show_table(run.console, shipped, beside_recall(shipped))
    if shipped["metrics"] and results.get("judged", ANONYMOUS) == ANONYMOUS:
        run.console.say(f"  {results['unknown_target_share']:.1%} of the targets are unknown, and count as misses.")
    caveats = [baseline["caveat"] for baseline in shipped["baselines"].values() if baseline["caveat"]]
    for sentence in (*shipped["notes"], *caveats, *results.get("advice", [])):
        run.console.say(f"  {sentence}")
    conclude(run, results)


def conclude(run: Run, results: dict[str, Any]) -> None:
    for sentence in (*results["warnings"], f"The report is {run.folder / REPORT}."):
        run.console.say(f"  {sentence}")
    run.console.say(f"  {results['verdict']}", style="bold")


def show_table(console: Console, results: dict[str, Any], metrics: Sequence[str]) -> None:
    headline = results["headline"]
    rows = []
    for name, row in results["metrics"].items():
        low, high = results["intervals"][name][headline]
        rows.append([name, row[headline], f"{low:.4f} to {high:.4f}", *(row[each] for each in metrics)])
    console.table(["model", headline, "95% interval", *metrics], rows)
