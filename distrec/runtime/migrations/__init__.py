"""All that is known of earlier formats. A stored record is brought up to date in memory, and never on disk."""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3
Record = dict[str, Any]
Step = Callable[[Record], Record]


def migrated(kind: str, record: Record) -> Record:
    """With today's keys. Its `format_version` stays, and says which version the files beside it are in."""
    for version, steps in MIGRATIONS.items():
        for step in steps.get(kind, ()) if version >= record["format_version"] else ():
            record = step(record)
    return record


def _adding(**absent: Any) -> Step:
    return lambda record: absent | record


def _naming_features(model: Record) -> Record:
    """Every second stage read the same ones."""
    names = ["context", "popularity", "recent popularity", "neighbours", "regression", "similar baskets"]
    names += ["shared pairs", *["sequence"] * (model["model"] == "mdn")]
    return model | {"features": {"second_stage": names} if "second-stage.safetensors" in model["files"] else {}}


def _adding_recipe(sections: Callable[[Record], Record] = lambda _: {}) -> Step:
    """Only some settings were recorded, and no inputs. `former_fingerprints` checks the rest."""

    def step(record: Record) -> Record:
        if "recipe" in record:
            return record
        settings = {f"{name}.{key}": value for name, each in sections(record).items() for key, value in each.items()}
        return record | {"recipe": {"inputs": None, "settings": settings}}

    return step


def _settings_of_prepared(prepared: Record) -> Record:
    """Returns were kept by default, which must not make a finished run another's."""
    data = {name: value for name, value in prepared["settings"]["data"].items() if name != "drop_returns"}
    return prepared["settings"] | {"data": data}


def _settings_of_model(model: Record) -> Record:
    """Its `model_settings` are those that were fitted or tuned, and not those that were asked for."""
    chosen = {
        key: each for key, each in model.get("customer_settings", {}).items() if (key, each) != ("weight_decay", 1)
    }
    return {"train": model["train_settings"], "customers": chosen}  # that was the default, and so stands for today's


# Version 2 had two stacks of rankers. Their sources, features and weights are all the one pipeline's, by other names.
_RANKERS = {"second_stage": "anonymous", "cart_stage": "cart", "new_item_stage": "new items"}
_BY_CONTEXT = [["model", 100], ["neighbours", 20], ["similar baskets", 20]]
_OF_HISTORY = {
    "habit": "frequency",
    "staple": "repurchase",
    "regression": "customer ease",
    "next-basket model": "taste",
}


def _one_pipeline(model: Record) -> Record:
    """What only a ranker's file can say of it is left to `model_components`."""
    stored, rankers, configurations = model["features"], dict[str, Record](), dict[str, Record]()
    of_history = [_OF_HISTORY.get(name, name) for name in stored.get("customer_ranker", ())]
    taste = ["taste"] * ("taste" in of_history)
    renamed = {"regression": ["ease"], "the customer": ["next basket", *taste, "the customer"]}
    for stage, name in ((stage, name) for stage, name in _RANKERS.items() if stage in stored):
        features = ["model", *(each for old in stored[stage] for each in renamed.get(old, [old]))]
        rankers[name] = {"features": features, "link": "softmax", "widths": [32], "activation": "relu"}
        rankers[name] |= {"knows_new_items": name == "new items", "floor": 0.05 * (model["format_version"] > 1)}
        sources = _BY_CONTEXT + [["own items", 60], ["own baskets", 20], ["peers' favourites", 20]] * (name == "cart")
        sources += [["selling then", 20]] * bool(model["clock"])
        sources += [["content", 40], ["similar items", 20]] * ("item-encoder.safetensors" in model["files"])
        configurations[name] = {"sources": sources, "ranker": name}
    if of_history:
        rankers["customer"] = {"features": of_history, "link": "sigmoid", "knows_new_items": True}
        others = [["taste", 100], ["similar customers", 40]] if taste else [["similar customers", 140]]
        sources = [["own items", 150], ["bestsellers", 60], *others]
        own = {"sources": sources, "prior": "counting", "ranker": "customer", "reads_history": True, "fewest": 100}
        configurations |= dict.fromkeys(("next", "new", "again"), own)
    decided = {name: model.get(stage) for stage, name in (_RANKERS | {"customer_ranker": "next"}).items()}
    decisions = {name: each for name, each in decided.items() if each}
    return model | {"rankers": rankers, "configurations": configurations, "decisions": decisions}


# For each version, oldest first, and each kind of record: the steps that bring it to the next.
MIGRATIONS: dict[int, dict[str, list[Step]]] = {
    1: {
        "prepared": [_adding(purchases=None, event_types=None, ending=None)],
        "model": [
            _adding(new_items=0, catalog=None, event_types=None, clock=None, approximation=None),
            _naming_features,
        ],
        "lists": [_adding(list=None)],
    },
    2: {
        "prepared": [_adding(id_repairs={}), _adding_recipe(_settings_of_prepared)],
        "vectors": [_adding_recipe()],
        "checkpoint": [_adding_recipe()],
        "model": [_adding_recipe(_settings_of_model), _one_pipeline],
        "metrics": [_adding_recipe()],
        "lists": [
            _adding(lasting_rules=[], eligible_items=None),
            _adding_recipe(lambda lists: {"score": lists["settings"]}),
        ],
        "search": [_adding_recipe()],
    },
}
