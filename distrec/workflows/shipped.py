"""Which kind of list a run writes, and so which one its verdict and the gate are about."""

from distrec.data.prepared import Prepared
from distrec.data.query import ITEM_LIST_KINDS
from distrec.data.schema import USER
from distrec.evaluation.backtest import CART
from distrec.evaluation.evaluator import ANONYMOUS
from distrec.runtime.artifacts import Manifest
from distrec.runtime.run_layout import LISTS
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.settings import ScoreSettings
from distrec.workflows.run import Run

_DECIDING = {"score.list", "score.keep_seen", "score.per", "score.queries"}


def shipped_list(settings: ScoreSettings, per: str, queries_have_users: bool) -> str:
    return (
        (settings.kind or "new")
        if per == "user" and settings.kind not in ITEM_LIST_KINDS
        else CART
        if queries_have_users
        else ANONYMOUS
    )


def kind_of(lists: Manifest | None) -> str:
    return (lists["list"] if lists else None) or ANONYMOUS


def judged_list(run: Run, prepared: Prepared, model: Manifest, lists_are_next: bool = False) -> str:
    """By the command's settings or, where those say nothing, by the lists that the run holds."""
    lists = (
        None if lists_are_next or _DECIDING & run.config.given.keys() else Manifest.find(run.folder / LISTS, "lists")
    )
    if prepared.timeline and lists and lists["model"] == model.fingerprint:
        return kind_of(lists)
    return intended_list(run, prepared)


def intended_list(run: Run, prepared: Prepared) -> str:
    """By the command's settings."""
    settings = run.config.score
    if not prepared.timeline:
        return ANONYMOUS
    if not settings.queries:
        return shipped_list(settings, settings.per or "user", False)
    log = run.config.log_like(prepared.manifest["settings"]["log"])
    queries = ScoreInputs.open(ScoreSettings(queries=settings.queries), log, None, run.scratch).queries
    return shipped_list(settings, "query", queries is not None and USER in queries.schema)
