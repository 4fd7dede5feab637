"""From an event log to a trained recommender, an honest report and a top-k list for every customer.

The names in `__all__` are the whole Python API. The subpackages are private, and may change in any release.
"""

import random as _random
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from distrec.runtime.errors import GateError, InputError, TrainingError

if _TYPE_CHECKING:
    from distrec.workflows.api import (
        Lift,
        Model,
        Recommender,
        Report,
        Tuning,
        check_model,
        evaluate,
        fit,
        forget,
        lift,
        load,
        publish,
        refresh,
        report,
        tune,
    )

__version__ = "0.1.0"
__all__ = [
    "GateError",
    "InputError",
    "Lift",
    "Model",
    "Recommender",
    "Report",
    "TrainingError",
    "Tuning",
    "check_model",
    "evaluate",
    "fit",
    "forget",
    "lift",
    "load",
    "publish",
    "refresh",
    "report",
    "tune",
]


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, which `distrec --help` should not pay.
    if name in __all__:
        state = _random.getstate()  # importing Rich draws from the caller's generator
        globals()[name] = getattr(_import_module("distrec.workflows.api"), name)
        _random.setstate(state)
        return globals()[name]
    raise AttributeError(f"module 'distrec' has no attribute {name!r}")
