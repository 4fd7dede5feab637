"""The sources and features that each ranker is trained with, as far as the log has what they read."""

from dataclasses import replace
from typing import NamedTuple

from distrec.data.prepared import Prepared
from distrec.data.schema import BASKETS, HISTORIES
from distrec.features.content.content import Content
from distrec.features.registry import ATTRIBUTES, COUNTING, MODEL, OFFERS
from distrec.models.ranker import RankerSpec
from distrec.recommend.configurations import ANONYMOUS, CART, CUSTOMER, FROM_MODEL, NEW_ITEMS, Configuration
from distrec.training.settings import TrainSettings

_FLOOR = 0.05  # so that an item which the retriever is sure of keeps a place in the top 20
_FROM_COUNTS = {"own items": 150, "bestsellers": 60}
# Features that the customer ranker keeps only where validation data gains by them, each with its sources.
ON_TRIAL = {OFFERS: {"own offers": 20, "offers": 40}, ATTRIBUTES: {"segments": 20}}
# What stands in a ranker's place for customers' lists, where it does better on validation data.
COUNTED = {
    "counting": Configuration(_FROM_COUNTS | {"similar customers": 100}, COUNTING, None, True, fewest=FROM_MODEL),
    "own purchases": Configuration(_FROM_COUNTS, "own top", None, True, fewest=FROM_MODEL),
    "recent bestsellers": Configuration(_FROM_COUNTS, "recent sales", None, True, fewest=FROM_MODEL),
}


class Recipe(NamedTuple):
    title: str
    configuration: Configuration
    spec: RankerSpec

    def without(self, feature: str) -> "Recipe":
        """One of those ON_TRIAL, and its sources."""
        sources = {name: each for name, each in self.configuration.sources.items() if name not in ON_TRIAL[feature]}
        spec = replace(self.spec, features=[each for each in self.spec.features if each != feature])
        return Recipe(self.title, replace(self.configuration, sources=sources), spec)


def recipes(
    log: Prepared, settings: TrainSettings, content: Content | None, has_offers: bool, has_attributes: bool
) -> dict[str, Recipe]:
    """By the ranker's name."""
    in_order = log.unit == HISTORIES
    # A history can stem from any time, and its own items say which.
    favours_recent = log.unit == BASKETS if settings.recent_popularity is None else settings.recent_popularity
    offered = {
        "recent popularity": favours_recent,
        "sequence": in_order,
        "selling then": bool(log.clock),
        "earlier events": bool(log.event_types),
        "event types": bool(log.event_types),
        "content": bool(content),
        "similar items": bool(content),
        "categories": bool(content and content.categories.size),
        **dict.fromkeys([OFFERS, *ON_TRIAL[OFFERS]], has_offers),
        **dict.fromkeys([ATTRIBUTES, *ON_TRIAL[ATTRIBUTES]], has_attributes),
    }

    def recipe(title: str, name: str, sources: dict[str, int], features: list[str]) -> Recipe:
        sources = {each: count for each, count in sources.items() if offered.get(each, True)}
        features = [each for each in features if offered.get(each, True)]
        if name == CUSTOMER:
            configuration = Configuration(sources, COUNTING, name, reads_history=True, fewest=FROM_MODEL, hedged=True)
            return Recipe(title, configuration, RankerSpec(features, "sigmoid", knows_new_items=True, bound=10))
        knows_repeats = name == NEW_ITEMS or (settings.keep_seen and in_order)
        spec = RankerSpec(features, "softmax", (32,), "relu", knows_repeats, name == NEW_ITEMS, _FLOOR, bound=50)
        return Recipe(title, Configuration(sources, MODEL, name), spec)

    by_context = {MODEL: FROM_MODEL, "neighbours": 20, "similar baskets": 20}
    by_context |= {"selling then": 20, "content": 40, "similar items": 20}
    of_content = [MODEL, "context", "content", "similar items"]
    of_context = [*of_content, "popularity", "recent popularity", "neighbours", "ease", "similar baskets"]
    of_context += ["shared pairs", "sequence", "selling then", "earlier events"]
    of_history = [COUNTING, "frequency", "timing", "amounts", "event types", "customer", "categories"]
    of_history += ["bestsellers", "sales rank", "lifecycle", "repurchase", "price"]
    of_history += ["similar customers", "customer ease", "retriever", *ON_TRIAL]
    return {
        CUSTOMER: recipe(
            "customers' lists",
            CUSTOMER,
            _FROM_COUNTS
            | {"all-time bestsellers": 10, "retriever": 60, "similar customers": 40}
            | ON_TRIAL[OFFERS]
            | ON_TRIAL[ATTRIBUTES],
            of_history,
        ),
        ANONYMOUS: recipe("anonymous queries", ANONYMOUS, by_context, of_context),
        CART: recipe(
            "known customers' carts",
            CART,
            by_context | {"own items": 60, "own baskets": 20, "peers' favourites": 20},
            [*of_context, "next basket", "the customer", "own baskets"],
        ),
        NEW_ITEMS: recipe("new items", NEW_ITEMS, by_context, of_content),
    }


def wants_context_ranker(settings: TrainSettings, by_default: bool) -> bool:
    return by_default if settings.second_stage is None else settings.second_stage


def wants_customer_ranker(log: Prepared, settings: TrainSettings, by_default: bool) -> bool:
    """Where customers neither buy baskets nor buy again, a history says no more than it does as a context."""
    if not (log.timeline and (counts := log.manifest["purchases"])["later_events"]):
        return False
    has_habits = customers_buy_baskets(log) or counts["repeats"] >= 0.1 * counts["events"]
    return (
        has_habits and wants_context_ranker(settings, by_default) if settings.customers is None else settings.customers
    )


def customers_buy_baskets(log: Prepared) -> bool:
    return log.manifest["purchases"]["events"] >= 1.5 * log.manifest["purchases"]["baskets"]
