"""One trial: an evaluated model with some settings, judged on the validation slice."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from distrec.data.query import LIST_KINDS
from distrec.data.schema import TRAIN, VALIDATION
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob, Evaluator, ModelSpec
from distrec.evaluation.measures import Figure
from distrec.recommend.bundle import KIND
from distrec.retrieval.search import Gpus
from distrec.runtime.artifacts import Artifact, fingerprint
from distrec.runtime.errors import InputError, TrainingError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED
from distrec.training.checkpoint_store import CheckpointStore
from distrec.training.job import ModelJob
from distrec.training.progress import Event, Progress, Report
from distrec.training.recipes import customers_buy_baskets
from distrec.training.runner import Execution
from distrec.training.saving import save_bundles
from distrec.workflows.config import Config
from distrec.workflows.tuning.space import value_of

TRIAL_PREFIX = "trial-"
_STEPS_OF_A_SCHEDULE = 4


@dataclass(frozen=True)
class TrialJob:
    """A finished trial leaves its model beside the prepared log, for the one comparison on the test slice."""

    config: Config
    model: ModelJob  # with the defaults
    keys: list[str]  # that are searched
    task: str
    folder: Location

    def evaluation(self, held_out: str, models: dict[str, ModelSpec]) -> EvaluationJob:
        config, log = self.config, self.model.prepared
        keep_seen = config.score.keep_seen if "score.keep_seen" in config.given else config.train.keep_seen
        options = keep_seen, config.score.recent_items
        return EvaluationJob(log, {self.task: models}, config.evaluate, *options, held_out=held_out)

    def run(
        self, number: int, settings: dict[str, Any], gpus: Gpus, report: Callable[[int, float], None]
    ) -> dict[str, Any]:
        """The fields of its record. `report` gets a step and its validation figure, and raises to stop the trial."""
        try:
            return self._finished(number, self.config.changed(settings), gpus, report)
        except TrainingError as error:
            return {"state": "diverged", "note": str(error).partition(" No model")[0]}
        except InputError as error:
            return {"state": "failed", "note": str(error)}

    def _finished(
        self, number: int, config: Config, gpus: Gpus, report: Callable[[int, float], None]
    ) -> dict[str, Any]:
        log, device = self.model.prepared, next(iter(gpus), torch.device("cpu"))
        artifacts = {
            EVALUATED: Artifact(
                self.folder / f"{TRIAL_PREFIX}{number}", KIND, fingerprint(self.model.fingerprint, number)
            )
        }
        train = replace(config.train, customers=False) if self.task == ANONYMOUS else config.train
        changed = {"model_settings": config.model(log.unit).settings, "settings": train, "customers": config.customers}
        job = replace(self.model, **changed, artifacts=artifacts).fitted()
        if self.task in LIST_KINDS and job.ranks_for_customers and customers_buy_baskets(log):
            job = replace(job, settings=replace(train, customers=True, second_stage=False))  # which those lists lack
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            checkpoints = CheckpointStore(Location.parse(scratch), job.fingerprint)
            trained = job.train(checkpoints, Execution.on(device, config.cluster.cuda_graphs), _by_step(job, report))
        assert trained
        bundle = replace(trained.validated, customers=log.customers())
        evaluation = self.evaluation(VALIDATION, {job.name: ModelSpec(bundle, novelty=config.score.novelty)})
        blocks = map(Evaluator(evaluation, gpus), range(len(evaluation.blocks)))
        value = evaluation.bootstraps(blocks)[self.task].estimate(job.name, Figure(config.evaluate.headline)).value
        save_bundles(trained.bundles, artifacts, log, train, **trained.details)
        chosen = {f"train.{name}": each for name, each in trained.details.get("hyperparameters", {}).items()}
        used = {key: value_of(config, key, log.unit) for key in self.keys}
        return {
            "state": "finished",
            "value": value,
            "settings": {key: chosen.get(key, each) for key, each in used.items()},
        }


def _by_step(job: ModelJob, report: Callable[[int, float], None]) -> Report:
    """A step is an epoch or, where the rate falls to zero over any number of those, a quarter of them."""
    log, last = job.prepared.manifest, 0
    is_scheduled = job.model_class.hyperparameters(
        log["slices"][TRAIN]["instances"], log["items"]["train"]
    ).fixed_schedule

    def watch(event: Event) -> None:
        nonlocal last
        if isinstance(event, Progress) and event.validation:
            step = _STEPS_OF_A_SCHEDULE * event.epoch // event.epochs if is_scheduled else event.epoch
            if step > last:
                report(last := step, next(iter(event.validation.values())))

    return watch
