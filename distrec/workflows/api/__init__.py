"""The Python API."""

from distrec.models.user_model import Model
from distrec.recommend.recommender import Recommender
from distrec.workflows.api.contract import check_model
from distrec.workflows.api.evaluating import Report, evaluate, publish, report
from distrec.workflows.api.fitting import fit, load, refresh
from distrec.workflows.api.forgetting import forget
from distrec.workflows.api.lifting import Lift, lift
from distrec.workflows.api.tuning import Tuning, tune

__all__ = [
    "Lift",
    "Model",
    "Recommender",
    "Report",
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
