"""A run's two bundles, each with a record of what it learned from."""

from typing import Any

from distrec.data.prepared import Prepared
from distrec.data.provenance import time_order
from distrec.data.schema import RANKER, SLICES, TEST, TRAIN, VALIDATION
from distrec.data.vocabulary import Vocabulary
from distrec.models.base import Tensors
from distrec.models.item_encoder import ItemEncoder
from distrec.models.learned import TABLE_PREFIX
from distrec.recommend.bundle import Bundle
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.approximation import with_approximation
from distrec.training.retriever_task import RetrieverTask
from distrec.training.settings import TrainSettings
from distrec.training.step import weights_in


def bundle_of(name: str, task: RetrieverTask, snapshot: Tensors, vocabulary: Vocabulary) -> Bundle:
    """The model in one of the task's snapshots."""
    weights, encoder = weights_in(snapshot), ItemEncoder.from_weights(task.model_class, snapshot)
    if encoder and task.data.content is not None:
        weights = encoder.summed(weights, task.data.content, TABLE_PREFIX)
    return Bundle(name, task.model_class.from_weights(task.model_settings, weights), vocabulary, item_encoder=encoder)


def save_bundles(
    bundles: dict[str, Bundle],
    artifacts: dict[str, Artifact],
    prepared: Prepared,
    settings: TrainSettings,
    earlier: Manifest | None = None,
    **training: Any,
) -> None:
    """`bundles` and `artifacts` are by phase. `earlier` gave a warm start. `training` is what the loop has to add."""
    log = prepared.manifest
    details = {
        "prepared": log.fingerprint,
        "log_settings": log["settings"]["log"],
        "has_users": bool(prepared.user_queries()),
        "event_types": log["event_types"],
        "clock": prepared.clock,
        "train_settings": settings.deciding(),
        "warm_start": earlier.fingerprint if earlier else None,
        "optimizer": None,
        "workers": 1,
        "warnings": [],
        "best_epoch": None,
        "history": [],
        "decisions": {},
    } | training
    first_cut = next(filter(None, (log["slices"][name]["from"] for name in (VALIDATION, TEST))), log["last_time"])
    if earlier and first_cut and earlier["cutoff"]:
        first_cut = max(first_cut, earlier["cutoff"], key=time_order)
    bundles[EVALUATED].save(
        artifacts[EVALUATED],
        details | {"slices": [TRAIN, RANKER] if bundles[EVALUATED].store.baskets else [TRAIN], "cutoff": first_cut},
    )
    if FINAL in artifacts:
        final = with_approximation(bundles[FINAL].indexed(), prepared)
        final.save(artifacts[FINAL], details | {"slices": SLICES, "cutoff": log["last_time"]})
