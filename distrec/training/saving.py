"""A run's two bundles, each with a record of what it learned from."""

from typing import Any

from distrec.data.prepared import Prepared
from distrec.data.provenance import time_order
from distrec.data.schema import RANKER, SLICES, TEST, TRAIN, VALIDATION
from distrec.recommend.bundle import Bundle
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.approximation import with_approximation
from distrec.training.settings import TrainSettings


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
        "second_stage": None,
    } | training
    first_cut = next(filter(None, (log["slices"][name]["from"] for name in (VALIDATION, TEST))), log["last_time"])
    if earlier and first_cut and earlier["cutoff"]:
        first_cut = max(first_cut, earlier["cutoff"], key=time_order)
    bundles[EVALUATED].save(
        artifacts[EVALUATED],
        details | {"slices": [TRAIN, RANKER] if bundles[EVALUATED].second_stage else [TRAIN], "cutoff": first_cut},
    )
    if FINAL in artifacts:
        final = with_approximation(bundles[FINAL].indexed(), prepared)
        final.save(artifacts[FINAL], details | {"slices": SLICES, "cutoff": log["last_time"]})
