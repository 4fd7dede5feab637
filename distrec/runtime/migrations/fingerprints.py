"""How versions 1 and 2 fingerprinted a stage, which is their only record of its inputs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from distrec.runtime.checksum import fingerprint, unsealed
from distrec.runtime.migrations import Record

if TYPE_CHECKING:
    from distrec.runtime.artifacts.recipe import Recipe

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
    customers = removed | _hashed(recipe, "customers")
    if "customers.weight_decay" in then:  # its default was 1, which counts as not set
        customers["weight_decay"] = recipe.settings["customers.weight_decay"]
    elif customers.get("weight_decay") == 1:
        del customers["weight_decay"]
    later = filter(None, [customers, source])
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
        shown = ", ".join(f"{name}={getattr(rules, name.replace('max_per', 'caps'))!r}" for name in names)
        parts += [inputs["rules"], f"Rules(allow=None, deny=None, {shown})"]
        parts += filter(None, [rules.new_in, rules.buyers_only, rules.reserve, rules.value])
    return fingerprint(*parts)
