"""The whole job: prepare, train, evaluate and score."""

from collections.abc import Callable
from typing import Any

from distrec.runtime.run_layout import LISTS
from distrec.serving.batch.inputs import ScoreInputs
from distrec.workflows.baselines import begin_baselines
from distrec.workflows.evaluate import evaluate
from distrec.workflows.launch import trains_on_ray
from distrec.workflows.prepare import prepare
from distrec.workflows.report import item_names
from distrec.workflows.run import Run
from distrec.workflows.score import check_before_training, check_rules, score
from distrec.workflows.summary import summarise
from distrec.workflows.train import train


def whole_job(run: Run, logs: list[str], end: Callable[[Run, dict[str, Any]], None] = summarise) -> None:
    """`end` gets the evaluation's results, once the lists are written."""
    run.cluster.check()
    score_inputs = ScoreInputs.open(run.config.score, run.config.log, run.config.vectors.file, run.scratch)
    check_rules(run, score_inputs.rules)
    run.side_inputs(run.config.log)  # to refuse them before any work
    prepared = prepare(run, logs, ray_is_next=trains_on_ray(run))
    item_names(run, prepared)  # a bad file is refused now rather than after training
    check_before_training(run, score_inputs, prepared, run.folder / LISTS)
    train(run, prepared, meanwhile=lambda: begin_baselines(run, prepared))
    results = evaluate(run, lists_are_next=True)
    score(run, run.folder / LISTS, has_catalog=True)
    end(run, results)
