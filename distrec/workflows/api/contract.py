"""What every model must do, checked on a small log with a known answer. distrec's own tests run the same checks."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch

from distrec.models.user_model import UserModel
from distrec.recommend.recommender import Recommender
from distrec.runtime.caller import library_call
from distrec.workflows.api.fitting import fit, load
from distrec.workflows.config import MODEL_NAME

_GROUPS, _GROUP_SIZE, _BASKETS, _USERS = 8, 12, 800, 200
_CATALOG = _GROUPS * _GROUP_SIZE


class Subject(NamedTuple):
    model: Recommender
    run: Path


@library_call()
def check_model(model: Any, settings: Mapping[str, Any] | None = None) -> None:
    """Train a model on planted baskets, in a few seconds. An AssertionError names each check that it fails."""
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        plain = {"train.second_stage": False, "train.epochs": 8}
        subject, failures = trained(plain | dict(settings or {}) | {MODEL_NAME: model}, Path(scratch, "run")), []
        for check in (*OF_EVERY_MODEL, *OF_A_LEARNED_MODEL):
            if not check(subject):
                failures.append(f"\n- {check.__doc__}")
    if isinstance(own := subject.model._bundle.model, UserModel):
        _warn_of_host_reads(own)
    if failures:
        raise AssertionError(f"{subject.model._bundle.name} fails these checks:{''.join(failures)}")


def trained(settings: Mapping[str, Any], run: Path) -> Subject:
    return Subject(fit(_log(), settings=settings, out=run), run)


@cache
def _log() -> pl.DataFrame:
    """Each customer buys from one group of items."""
    random = np.random.default_rng(0)
    rows = [
        (basket, user, _item(user % _GROUPS, number), 1_700_000_000 + 60 * basket)
        for basket, user in enumerate(random.integers(_USERS, size=_BASKETS).tolist())
        for number in random.choice(_GROUP_SIZE, random.integers(2, 6), replace=False)
    ]
    return pl.DataFrame(rows, ["basket", "user", "item", "time"], orient="row").with_columns(pl.from_epoch("time"))


def _item(group: int, number: int) -> str:
    return f"g{group}-{number}"


def _are_alike(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    same_items = first["item"].equals(second["item"])
    return same_items and np.allclose(first["score"], second["score"], rtol=1e-5, atol=1e-4)


def finds_planted_groups(subject: Subject) -> bool:
    """Given two items of a group, its best five are of that group."""
    lists = subject.model.recommend([[_item(group, 0), _item(group, 1)] for group in range(_GROUPS)], 5)
    return len(lists) == 5 * _GROUPS and all(
        item.startswith(f"g{query}-") for query, item in lists["query", "item"].rows()
    )


def reads_the_newest_item(subject: Subject) -> bool:
    """A list depends on its query's newest item."""
    older = [_item(0, number) for number in range(6)]
    first, second = subject.model.recommend([[*older, _item(group, 0)] for group in (1, 2)], 30).partition_by("query")
    return not first["item"].equals(second["item"])


def explains_by_the_query(subject: Subject) -> bool:
    """Each listed item is explained by the query's items, with weights that add up to one."""
    query = [_item(5, 0), _item(5, 1), "NEW"]
    reasons, listed = subject.model.explain(query, 3), subject.model.recommend([query], 3)["item"]
    return (
        reasons["item"].unique(maintain_order=True).equals(listed)
        and set(reasons["because"]) == set(query[:2])
        and np.allclose(reasons.group_by("rank").agg(pl.sum("weight"))["weight"], 1)
        and subject.model.explain(["NEW"]).is_empty()
    )


def orders_its_lists(subject: Subject) -> bool:
    """Lists are in query and rank order, with scores that are finite and fall."""
    lists = subject.model.recommend([[_item(0, 0)], [_item(1, 0)]], 3)
    return (
        lists.columns == ["query", "rank", "item", "score", "source"]
        and lists["query", "rank"].rows() == [(query, rank) for query in (0, 1) for rank in (1, 2, 3)]
        and lists.select(((pl.col("score").diff().over("query") <= 0) & pl.col("score").is_finite()).all()).item()
    )


def skips_unknown_items(subject: Subject) -> bool:
    """An unknown item changes no list, and a query with no other gets the bestsellers."""
    lists = subject.model.recommend([[_item(0, 0)], [_item(0, 0), "NEW"], ["NEW"], []], 4).partition_by("query")
    counts = Counter(_log()["item"])
    return (
        _are_alike(*lists[:2])
        and _are_alike(*lists[2:])
        and set(lists[2]["source"]) == {"popular"}
        and [counts[item] for item in lists[2]["item"]] == sorted(counts.values(), reverse=True)[:4]
    )


def keeps_queries_apart(subject: Subject) -> bool:
    """A query gets the same list alone and beside a longer one."""
    query, longer = (
        [_item(2, 3), _item(2, 1)],
        [_item(group, number) for group in range(_GROUPS) for number in range(9)],
    )
    return _are_alike(subject.model.recommend([query, longer]).filter(query=0), subject.model.recommend([query]))


def can_list_everything(subject: Subject) -> bool:
    """A k above the catalog's size lists each eligible item once."""
    unseen, every = (subject.model.recommend([[_item(0, 0)]], 10**6, keep_seen=each) for each in (False, True))
    return len(unseen) == unseen["item"].n_unique() == _CATALOG - 1 and len(every) == _CATALOG


def loads_as_it_was_saved(subject: Subject) -> bool:
    """Loaded again, it gives the same lists, and its run holds no pickle."""
    own, queries = subject.model._bundle.model, [[_item(0, 0)], [_item(3, 1), _item(4, 2)]]
    again = load(subject.run, model=own.network_class if isinstance(own, UserModel) else None)
    kinds = {file.suffix for file in subject.run.glob("*/*") if file.is_file()}
    is_plain = kinds <= {".json", ".parquet", ".safetensors", ".arrow"}
    return is_plain and _are_alike(again.recommend(queries), subject.model.recommend(queries))


Check = Callable[[Subject], bool]
OF_A_LEARNED_MODEL: tuple[Check, ...] = (finds_planted_groups, reads_the_newest_item, explains_by_the_query)
OF_EVERY_MODEL: tuple[Check, ...] = (
    orders_its_lists,
    skips_unknown_items,
    keeps_queries_apart,
    can_list_everything,
    loads_as_it_was_saved,
)


def _warn_of_host_reads(model: UserModel) -> None:
    """Tensors on the meta device have shapes but no values, as while a CUDA graph is captured."""
    shape = 4, model.settings.window
    try:
        with torch.device("meta"):
            model.network_class(model.settings)(
                torch.ones(*shape, model.settings.dim), torch.ones(shape, dtype=torch.bool)
            )
    except (RuntimeError, NotImplementedError, TypeError) as error:
        warnings.warn(
            f"{model.name} seems to read its tensors' values, so a GPU would train it slowly, with no graph: {error}",
            stacklevel=4,
        )
