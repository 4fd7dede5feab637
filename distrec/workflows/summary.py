"""An evaluation's figures, as the console shows them."""

from collections.abc import Sequence
from typing import Any

from distrec.evaluation.evaluator import ANONYMOUS
from distrec.runtime.console import Console
from distrec.runtime.run_layout import REPORT
from distrec.workflows.run import Run


def summarise(run: Run, results: dict[str, Any]) -> None:
    if results["metrics"]:
        k = run.config.evaluate.k
        others = ["recall@10", "recall@20", "recall@50", f"ndcg@{k}", "mrr@50", f"coverage@{k}"]
        show_table(run.console, results, [metric for metric in others if metric != results["headline"]])
        run.console.say(f"  {results['unknown_target_share']:.1%} of the targets are unknown, and count as misses.")
    caveats = [baseline["caveat"] for baseline in results["baselines"].values() if baseline["caveat"]]
    for sentence in (*results["notes"], *caveats):
        run.console.say(f"  {sentence}")
    if new := results.get("new_items"):
        both = " against ".join(f"{row[results['headline']]:.4f} for {name}" for name, row in new["metrics"].items())
        run.console.say(f"  Among the {new['items']:,} items with no events, {results['headline']} is {both}.")
    if customers := results.get("customers"):
        run.console.say(f"  {results[ANONYMOUS]['verdict']}")
        run.console.say(f"Customers' lists, on a replayed night: {results['headline']}", style="bold")
        _show_lists(run.console, customers, results["headline"])
    for sentence in (*results.get("customer_notes", []), *results["warnings"], f"The report is {run.folder / REPORT}."):
        run.console.say(f"  {sentence}")
    run.console.say(f"  {results['verdict']}", style="bold")


def show_table(console: Console, results: dict[str, Any], metrics: Sequence[str]) -> None:
    headline = results["headline"]
    rows = []
    for name, row in results["metrics"].items():
        low, high = results["intervals"][name][headline]
        rows.append([name, row[headline], f"{low:.4f} to {high:.4f}", *(row[each] for each in metrics)])
    console.table(["model", headline, "95% interval", *metrics], rows)


def _show_lists(console: Console, tasks: dict[str, Any], metric: str) -> None:
    names = dict.fromkeys(name for each in tasks.values() for name in each["metrics"])
    rows = [[name, *(each["metrics"].get(name, {}).get(metric, "") for each in tasks.values())] for name in names]
    console.table(["model", *tasks], [*rows, ["customers", *(f"{each['groups']:,}" for each in tasks.values())]])
