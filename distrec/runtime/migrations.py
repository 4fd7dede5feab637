"""All that is known of earlier formats. A stored record is brought up to date in memory, and never on disk."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from distrec.runtime.checksum import fingerprint, unsealed

if TYPE_CHECKING:
    from distrec.runtime.artifacts.recipe import Recipe

FORMAT_VERSION = 2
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
    return {"train": model["train_settings"], "customers": model.get("customer_settings", {})}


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
        "model": [_adding_recipe(_settings_of_model)],
        "metrics": [_adding_recipe()],
        "lists": [
            _adding(lasting_rules=[], eligible_items=None),
            _adding_recipe(lambda lists: {"score": lists["settings"]}),
        ],
        "search": [_adding_recipe()],
    },
}

# Versions 1 and 2 hashed these settings whatever their values, and any other only where it was changed.
_ALWAYS_HASHED = {
    "log": "item_col basket_col user_col time_col time_format event_col rating_col quantity_col separator "
    "item_separator columns skip_lines sheets missing encoding",
    "data": "min_count max_basket max_history max_items window_days events min_rating drop_returns future protocol "
    "last_events test_share validation_share ranker_share max_held_out shard_rows",
    "cbow": "dim noise_items noise_sharing item_bias window",
    "train": "epochs batch_size learning_rate optimizer patience validation_cases keep_seen final_epochs second_stage "
    "recent_popularity shard_tables seed warm_start checkpoint_seconds",
    "mdn": "encoder decoder components objective dim hidden window tune_vectors noise_items noise_sharing",
    "model": "dim noise_items noise_sharing item_bias ridge window half_life decay alpha loss dropout tied recency "
    "shrink neighbours lag_power max_items min_support max_length confidence iterations other_events fading own_share "
    "bestsellers",
    "evaluate": "k baselines name_col",
    "score": "k keep_seen novelty index recall recent_items",
}
# Settings of version 2 that have gone since, with their defaults.
_REMOVED = {"customers.dim": 64, "customers.epochs": 4.0, "customers.repeat_weight": 0.3}


def former_fingerprints(recipe: "Recipe", stored: Record, overwrite: bool) -> Iterator[str]:
    """Those that versions 1 and 2 gave the recipe's output. They recorded its inputs in no other way.

    Version 1 made less of a log's users and of a catalog. What it finished stands until `overwrite`.
    """
    inputs, stands = recipe.inputs, stored["format_version"] == 1 and not overwrite
    match recipe.kind:
        case "prepared" if not overwrite:  # they took guests for a customer, and returns for purchases
            for returns in ({"drop_returns": False}, {}):
                settings = inputs["unit"], {"log": _hashed(recipe, "log"), "data": _hashed(recipe, "data") | returns}
                if recipe.hints["has_users"]:
                    yield fingerprint(inputs["log"], *settings, 2)
                if stands or not recipe.hints["has_users"]:
                    yield fingerprint(recipe.hints["digest_without_amounts"](), *settings)
        case "vectors":
            source = inputs["source"] or [_hashed(recipe, "cbow"), _hashed(recipe, "train")]
            yield fingerprint(inputs["prepared"], source)
        case "model":
            yield _former_model(recipe, stored, inputs["catalog"])
            if stands and "test" in stored.get("slices", ()):
                yield _former_model(recipe, stored, None)
        case "search":
            yield fingerprint(_former_model(recipe, stored, inputs["catalog"]), inputs["space"], inputs["judging"])
        case "metrics":
            yield _former_metrics(recipe)
        case "lists":
            choices = _hashed(recipe, "score") | {"queries": None, "allow": None, "deny": None, "per": inputs["per"]}
            yield fingerprint(inputs["model"], inputs["files"], choices, *filter(None, [inputs["catalog"]]))


def _hashed(recipe: "Recipe", section: str, like: str | None = None) -> Record:
    always = _ALWAYS_HASHED.get(like or section, "").split()
    return {
        name.partition(".")[2]: value
        for name, value in recipe.settings.items()
        if name.startswith(f"{section}.") and (name.partition(".")[2] in always or value != recipe.defaults[name])
    }


def _former_model(recipe: "Recipe", stored: Record, catalog: str | None) -> str:
    inputs, then, source = recipe.inputs, stored["recipe"]["settings"], recipe.hints["source"]
    model = _hashed(recipe, "model", like="mdn" if inputs["model"] == "mdn" else None)
    if source:  # a user's class, all of whose settings were hashed
        model = {name.partition(".")[2]: value for name, value in recipe.settings.items() if name.startswith("model.")}
    removed = {name.partition(".")[2]: then[name] for name, usual in _REMOVED.items() if then.get(name, usual) != usual}
    later = filter(None, [removed | _hashed(recipe, "customers"), source])
    found = fingerprint(
        (inputs["prepared"], inputs["vectors"]), inputs["model"], model, _hashed(recipe, "train"), *later
    )
    for further in filter(None, [catalog, inputs["warm_start"]]):
        found = fingerprint(found, further)
    return found


def _former_metrics(recipe: "Recipe") -> str:
    inputs, hints, novelty = recipe.inputs, recipe.hints, recipe.settings["score.novelty"]
    model, settings = unsealed(hints["manifest"].read_json()), _hashed(recipe, "evaluate") | {"items": None}
    parts = [model, (settings, inputs["keep_seen"], novelty), hints["names"]]
    if hints["has_timeline"]:
        parts += [inputs["list"], recipe.settings["score.recent_items"]]
    if model["format_version"] > 1 and (rules := hints["rules"]):  # version 1 had no row for them
        names = "where", "max_per", "boost", "boost_strength", "new_slots"
        shown = ", ".join(f"{name}={getattr(rules, name)!r}" for name in names)
        parts += [inputs["rules"], f"Rules(allow=None, deny=None, {shown})"]
    return fingerprint(*parts)
