"""Which settings a search varies, and over what."""

from collections.abc import Iterator, Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from distrec.models.base import Space, log_range
from distrec.runtime.errors import InputError
from distrec.workflows.config import MODEL_NAME, Config

OF_CUSTOMER_RANKER: Space = {
    "customers.cuts": [4, 8, 12],
    "customers.weight_decay": log_range(0.05, 5.0),
    "customers.size_power": {"low": 0.3, "high": 1.1},
}
_RANGE = {"low", "high", "log"}
_FIXED = (MODEL_NAME, "train.warm_start", "train.checkpoint_seconds", "train.keep_seen")


def distributions(space: Space, config: Config, unit: str) -> dict[str, BaseDistribution]:
    """Every choice and bound is checked as a setting, so that a mistake costs no trial."""
    found, needs_vectors = dict[str, BaseDistribution](), config.model(unit).kind.needs_vectors
    for key, given in _flat(space):
        if (
            not key.startswith(("model.", "train.", "customers."))
            or key in _FIXED
            or (key == "model.dim" and needs_vectors)
        ):
            raise InputError(
                f"tune.space cannot hold {key}. Trials share the prepared log, the model's kind and any CBOW vectors, "
                "and vary the settings of model, train and customers."
            )
        is_range = isinstance(given, Mapping) and {"low", "high"} <= given.keys() <= _RANGE
        if not (is_range or (isinstance(given, list | tuple) and given)):
            raise InputError(
                f"tune.space has {given!r} for {key}. Give a list of choices, or a range as in "
                "{low = 0.01, high = 0.3, log = true}."
            )
        values = [
            value_of(config.changed({key: each}), key, unit)
            for each in ((given["low"], given["high"]) if is_range else given)
        ]
        found[key] = (
            _range(key, values[0], values[1], given.get("log", False)) if is_range else CategoricalDistribution(values)
        )
    if not found:
        raise InputError("tune.space is empty. Name a setting to search, or remove it.")
    return found


def value_of(config: Config, key: str, unit: str) -> Any:
    """In the setting's own type."""
    (section, _, name), model = key.partition("."), config.model(unit)
    return (
        model.name
        if key == MODEL_NAME
        else getattr(model.settings if section == "model" else getattr(config, section), name)
    )


def _range(key: str, low: Any, high: Any, log: Any) -> BaseDistribution:
    if type(low) not in (int, float) or not isinstance(log, bool) or not low < high or (log and low <= 0):
        raise InputError(f"The range of {key} needs two numbers, with low below high, and above 0 if log = true.")
    return IntDistribution(low, high, log) if isinstance(low, int) else FloatDistribution(low, high, log)


def _flat(space: Space, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `model.dim = [...]` as a table within a table."""
    for key, value in space.items():
        if isinstance(value, Mapping) and "." not in prefix + key:
            yield from _flat(value, f"{key}.")
        else:
            yield prefix + key, value
