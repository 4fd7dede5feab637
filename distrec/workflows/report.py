"""What the report page needs beyond an evaluation's figures."""

from contextlib import nullcontext, suppress
from typing import Any

from distrec.data.prepared import Prepared
from distrec.data.reading.log import LogSettings
from distrec.data.reading.names import ItemNames, read_names
from distrec.data.schema import ITEM
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob
from distrec.evaluation.report.customers import Customer, customers_of
from distrec.evaluation.report.examples import Example, examples
from distrec.evaluation.report.page import cutoff, render_page
from distrec.features.content.catalog import Catalog
from distrec.recommend.bundle import Bundle
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import Rules
from distrec.runtime.artifacts import Manifest
from distrec.runtime.errors import InputError
from distrec.workflows.rule_costs import binding
from distrec.workflows.run import Run


def item_names(run: Run, prepared: Prepared, model: Manifest | None = None) -> ItemNames:
    settings = run.config.evaluate
    log, ids = run.config.log_like(prepared.manifest["settings"]["log"]), prepared.full_vocabulary().ids
    source: Any = settings.items or run.config.catalog.file
    if source is None and model and (catalog := Catalog.beside(model)):
        source, log = (
            catalog.table([ITEM, *(name for name, kind in catalog.kinds.items() if kind != "vector")]),
            LogSettings(),
        )
    if source is None and settings.name_col:
        raise InputError("evaluate.name_col is set, but there is no table of names. Give one with --items.")
    # A catalog need not have names.
    with nullcontext() if settings.items or settings.name_col else suppress(InputError):
        if source is not None:
            return read_names(source, settings.name_col, log, ids, run.scratch)
    return ItemNames({}, [])


def report_page(
    results: dict[str, Any],
    bundle: Bundle,
    job: EvaluationJob,
    task: str,
    rules: Rules,
    novelty: float,
    names: ItemNames,
) -> str:
    """Its examples are of the `task` that ships, and of anonymous cases where the verdict is on those."""
    k, customers, carts = cutoff(results), list[Customer](), list[Example]()
    if task in job.backtest_sets and len(job.backtest_sets[task].cases):
        ranker = RuledPipeline.of(bundle, binding(rules, job, task).for_items_of(bundle), novelty=novelty)
        customers = customers_of(ranker, job.backtest_sets[task], job.vocabulary, k, job.recent_items)
    if results.get("judged", ANONYMOUS) == ANONYMOUS:
        anonymous = binding(rules, job, ANONYMOUS)
        carts = examples(bundle, job.test_set.cases, job.vocabulary, k, job.keep_seen, anonymous)
    return render_page(results, carts, names, customers)
