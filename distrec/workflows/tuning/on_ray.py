"""Ray Tune runs the search's trials side by side."""

import json
import time
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from distrec.runtime.cluster import Workers
from distrec.runtime.cluster.on_ray import while_nodes_remain
from distrec.runtime.errors import InputError
from distrec.runtime.threads import set_threads
from distrec.workflows.tuning.search import Search, Trial
from distrec.workflows.tuning.trial import TrialJob

_STEP, _VALUE, _RECORD = "step", "value", "record"


def run_trials(job: TrialJob, search: Search, workers: Workers, at_once: int, gpu_share: float, scratch: Path) -> None:
    resources = {"cpu": workers.threads, "gpu": gpu_share * workers.use_gpu}
    searcher = _Searcher(search, at_once)
    tuner = tune.Tuner(
        tune.with_resources(tune.with_parameters(_trial, job=job, workers=workers), resources),
        tune_config=tune.TuneConfig(
            search_alg=searcher, scheduler=_Scheduler(searcher), num_samples=-1, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
    )
    with while_nodes_remain(workers):
        tuner.fit()


def _trial(config: dict[str, Any], job: TrialJob, workers: Workers) -> None:
    set_threads(workers.threads)
    try:
        gpus, warning = workers.usable_gpus()
    except InputError as error:
        record: dict[str, Any] = {"state": "failed", "note": str(error)}
    else:
        report = lambda step, value: tune.report({_STEP: step, _VALUE: value})  # noqa: E731
        record = {"note": warning and warning.strip()} | job.run(
            config["number"], json.loads(config["settings"]), gpus, report
        )
    tune.report({_RECORD: json.dumps(record), "done": True})


class _Searcher(Searcher):  # type: ignore[misc]
    def __init__(self, search: Search, at_once: int) -> None:
        super().__init__()
        self.search, self._at_once, self.running = search, at_once, dict[str, tuple[Trial, float]]()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles it for a restore of its own. The search resumes from its records instead."""
        return {}

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self._at_once:
            return None
        if (trial := self.search.upcoming()) is None:
            return self.FINISHED
        self.search.trials.append(trial)
        self.running[trial_id] = trial, time.monotonic()
        return {"number": trial.number, "settings": json.dumps(trial.settings)}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if trial_id not in self.running:
            return
        trial, began = self.running.pop(trial_id)
        if result and _RECORD in result:
            vars(trial).update(json.loads(result[_RECORD]))
        elif error:
            trial.state, trial.note = "failed", "Its worker failed. ray.log has the cause."
        else:
            trial.state = "stopped"
        trial.seconds = round(time.monotonic() - began, 1)
        self.search.on_end(trial)


class _Scheduler(FIFOScheduler):  # type: ignore[misc]
    def __init__(self, searcher: _Searcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        own, _ = self._searcher.running[trial.trial_id]
        goes_on = _STEP not in result or self._searcher.search.goes_on(own, result[_STEP], result[_VALUE])
        return self.CONTINUE if goes_on else self.STOP
