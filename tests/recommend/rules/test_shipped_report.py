"""The report under rules, against the evaluated model's own lists."""

import json
import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import distrec
from distrec.cli.main import main
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.runtime.location import Location
from tests.evaluation.test_report import parse
from tests.recommend.rules.shop import LOG, ROWS

RULES = {"value": "price", "reserve": "2:brand = 'b1'", "buyers_only": "aisle = 'aisle 3'", "variety": 0.2}


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    folder = shutil.copytree(run, tmp_path_factory.mktemp("shipped") / "run")
    assert main(["evaluate", str(folder), *OPTIONS]) == 0
    return folder


OPTIONS = [
    *(f"--{name.replace('_', '-')}={each}" for name, each in RULES.items()),
    *("--list=next", "--set=evaluate.baselines=", "--set=evaluate.k=6", "--set=score.k=6"),
]


@pytest.fixture(scope="module")
def night(folder):
    """The evaluated model with the histories up to its cut, those rows, and each customer's next basket."""
    bundle = Bundle.load(bundle_manifest(Location.parse(folder / "evaluated")))
    cut = bundle.customers.timeline.test
    past, later = (LOG.filter((pl.col("time").to_physical() > cut) == side) for side in (False, True))
    baskets = later.filter(pl.col("basket") == pl.col("basket").first().over("user")).group_by("user").agg("item")

    class AsOfCut:
        vocabulary = bundle.customers.vocabulary

        def find(self, users):
            histories, rows = bundle.customers.find(users)
            return histories.as_of(cut), rows

    return distrec.Recommender(replace(bundle, customers=AsOfCut())), past, dict(baskets.rows())


def lists_of(night, **more):
    lists = night[0].recommend(users=list(night[2]), k=6, list="next", **RULES, **more)
    return dict(lists.group_by("user").agg("item").rows())


def measured(lists, truths):
    hits = {user: set(lists[user]) & set(basket) for user, basket in truths.items()}
    return {
        "recall": np.mean([len(hits[user]) / len(basket) for user, basket in truths.items()]),
        "value": np.mean([sum(ROWS[each]["price"] or 0 for each in hits[user]) for user in truths]),
    }


def test_the_figures_are_those_of_the_lists_under_the_rules(folder, night):
    results, (model, past, truths), lists = json.loads((folder / "metrics.json").read_text()), night, lists_of(night)
    shipped, vocabulary = results["shipped"], model._bundle.vocabulary
    vectors = dict(zip(vocabulary.ids, model._bundle.store.content.vectors, strict=True))
    bestsellers = vocabulary.ids[np.argsort(-vocabulary.counts, kind="stable")[: results["bestsellers"]]].to_list()
    expected = measured(lists, truths) | {
        "variety": np.mean([1 - vectors[a] @ vectors[b] for own in lists.values() for a, b in combinations(own, 2)]),
        "bestsellers": np.mean([each in bestsellers for own in lists.values() for each in own]),
    }
    assert {name: shipped["metrics"]["atem-mix"][f"{name}@6"] for name in expected} == pytest.approx(expected, abs=2e-3)
    assert shipped["best_baseline"] and f"value@6 {shipped['metrics']['atem-mix']['value@6']:.4f}" in results["verdict"]

    curve = {each.pop("weight"): each for each in shipped["value_curve"]}
    assert list(curve) == [0, 0.25, 0.5, 1, 2] and curve[0]["recall"] > curve[2]["recall"]
    assert curve[0.5] == pytest.approx(measured(lists_of(night, value_weight=0.5), truths), abs=2e-3)

    orders = dict(past.group_by("user").agg(pl.col("basket").n_unique()).rows())
    median = np.median([orders[user] for user in truths])
    for each, is_heavy in zip(shipped["slices"]["customers"], (False, True), strict=False):
        own = {user: basket for user, basket in truths.items() if (orders[user] > median) == is_heavy}
        assert each["label"].startswith("heavy" if is_heavy else "light") and each["count"] == len(own)
        assert each["metrics"]["atem-mix"]["recall@6"] == pytest.approx(measured(lists, own)["recall"], abs=2e-3)


def test_the_page_opens_and_the_console_ends_with_one_verdict_and_a_dozen_customers_follow(folder, night, quick_cli):
    page, lists = parse((folder / "report.html").read_text()), lists_of(night)
    said = quick_cli("evaluate", folder, *OPTIONS).stdout
    assert said.splitlines()[-1].strip() == page.all("h1")[0].text and said.count("the best baseline") == 1
    assert [each.attributes["id"] for each in page.all("section")[:3]] == ["shipped", "value", "lists"]
    assert "buyers-only aisle = 'aisle 3'" in page.section("shipped").words
    shown = page.all("div", **{"class": "customer"})
    assert len({each.all("bdi")[0].text for each in shown}) == 12
    for customer in shown:
        user, (recent,), (listed,) = customer.all("bdi")[0].text, customer.all("ul"), customer.all("ol")
        assert [each.all("bdi")[0].text for each in listed.all("li")] == [ROWS[each]["name"] for each in lists[user]]
        assert all(each.all("small")[0].text for each in listed.all("li"))
        assert recent.all("bdi")[1].text in night[1].filter(user=user)["item"][-2:]
