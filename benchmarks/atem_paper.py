"""The ATEM paper's experiments: accuracy, context length, shuffled order and novelty.

python -m benchmarks.atem_paper DATA_FOLDER --out FOLDER
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.paper_output import (
    Panels,
    parse_arguments,
    print_differences,
    print_summary,
    print_table,
    run_logs,
    with_interval,
)
from benchmarks.paper_runs import Experiment, Fit, Scores, Settings, recipe

FILES = {"tafeng": "tafeng.csv.gz", "tmall": "tmall.parquet"}
TITLES = {"tafeng": "Ta-Feng", "tmall": "Tmall"}
PAPER = "atem-paper"  # ATEM with the paper's settings; `atem` and `tem` have our defaults
COUNTED = ("popular", "item-knn", "ease", "pbrs")
RIVALS = ("pbrs", "fpmc", "prme", "gru4rec", "tem")
MODELS = (*RIVALS, PAPER, "atem", "popular", "item-knn", "ease")
ACCURACY, NOVELTY = ("recall@10", "recall@50", "mrr@50"), ("mcan@10", "mcan@20", "mcan@50")
LENGTHS = ("1", "2", "3", "4", "5-9")
ADAM_RATES, ADAGRAD_RATES = (0.003, 0.01, 0.03), (0.05, 0.15, 0.45)
PAPER_RATES = (0.003, 0.01)  # the paper gives none, and its batches of 50 are too slow to try more
TMALL_MIN_COUNT = 15  # which leaves baskets about as long as the paper's from IJCAI-15

Contenders = dict[str, tuple[Settings, Sequence[float]]]  # a model's settings, and the learning rates to try


def contenders(paper: Settings, paper_rates: Sequence[float]) -> Contenders:
    rates = dict.fromkeys(("fpmc", "prme", "gru4rec"), ADAM_RATES) | dict.fromkeys(("tem", "atem"), ADAGRAD_RATES)
    return {
        name: (paper, paper_rates) if name == PAPER else ({"model.name": name}, rates.get(name, ())) for name in MODELS
    }


def fit_all(experiment: Experiment, models: Contenders) -> dict[str, Fit]:
    return {
        name: experiment.tune(name, settings, rates) if rates else experiment.fit(name, settings)
        for name, (settings, rates) in models.items()
    }


def tafeng(path: Path, out: Path, shared: Settings) -> dict[str, Fit]:
    paper = recipe("tafeng", "model", "train")
    experiment = Experiment(path, recipe("tafeng", "log", "data") | shared, out / "tafeng")
    return fit_all(experiment, contenders(paper, PAPER_RATES))


def tmall(path: Path, out: Path, shared: Settings) -> dict[str, Fit]:
    """Also the paper's rivals and ATEM on shuffled baskets, trained afresh at the rates that were chosen."""
    cut = {"data.protocol": "atem-paper", "data.min_count": TMALL_MIN_COUNT} | shared
    rows = (
        pl.read_parquet(path).sort("session", "position").unique(["session", "item"], keep="first", maintain_order=True)
    )
    models = contenders(recipe("ijcai15", "model", "train"), PAPER_RATES)
    fits = fit_all(Experiment(as_baskets(rows), cut, out / "tmall"), models)
    chosen = {name: (models[name][0], [fits[name].rate] if models[name][1] else []) for name in (*RIVALS, "atem")}
    shuffled = as_baskets(rows[np.random.default_rng(0).permutation(len(rows))])
    again = fit_all(Experiment(shuffled, cut, out / "tmall-shuffled"), chosen)
    return fits | {f"{name} shuffled": fit for name, fit in again.items()}


def as_baskets(rows: pl.DataFrame) -> pl.DataFrame:
    """Tmall has no dates. With one day for all, the test takes a fifth of all baskets. Items keep their row order."""
    return rows.select("item", basket="session", time=datetime(2015, 1, 1))


def print_tables(title: str, fits: dict[str, Fit], scores: Scores) -> None:
    def row(name: str) -> list[str | float]:
        learned = name not in COUNTED
        training = f"{fits[name].rate:g}, {fits[name].manifest['best_epoch']}" if learned else ""
        return [name, training, *(with_interval(scores.of(name, metric)) for metric in ACCURACY)]

    print(f"\n## {title}\n\n{fits[PAPER].describe_log()}")
    print_table("Accuracy", ["Model", "Rate, epochs", *ACCURACY], map(row, MODELS))
    pairs = [(ours, other) for ours in (PAPER, "atem") for other in MODELS if other not in (PAPER, "atem")]
    print_differences("Paired differences", scores, ACCURACY, pairs)
    for metric in ("recall@10", "mrr@50"):
        rows = ([name, *(scores.of(name, metric, length=each).value for each in LENGTHS)] for name in MODELS)
        print_table(f"{metric} by context length", ["Model", *LENGTHS], rows)
    rows = ([name, *(scores.of(name, metric).value for metric in NOVELTY)] for name in MODELS)
    print_table("Novelty, with seen items left in the lists", ["Model", *NOVELTY], rows)
    if shuffled := {f"{name} shuffled": name for name in MODELS if f"{name} shuffled" in fits}:
        rows = ([name, *(scores.of(name, metric).value for metric in ACCURACY)] for name in shuffled)
        print_table("Shuffled order", ["Model", *ACCURACY], rows)
        print_differences("What shuffling changes", scores, ACCURACY, shuffled.items())


def draw(scores: dict[str, Scores], path: Path) -> None:
    panels = Panels(len(scores), 3)
    for row, (title, log) in enumerate(scores.items()):
        for column, metric in enumerate(("recall@10", "mrr@50")):
            axes = panels.at(row, column, title=f"{title}: {metric}", xlabel="Items in the context")
            for name in MODELS:
                axes.plot(LENGTHS, [log.of(name, metric, length=each).value for each in LENGTHS], ".-", label=name)
        axes = panels.at(row, 2, title=f"{title}: novelty (MCAN)", xlabel="Items in the list")
        for name in MODELS:
            axes.plot([each.split("@")[1] for each in NOVELTY], [log.of(name, each).value for each in NOVELTY], ".-")
    panels.save(path)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(__doc__, FILES, argv)

    def fit_log(log: str, path: Path, shared: Settings) -> dict[str, Fit]:
        return {"tafeng": tafeng, "tmall": tmall}[log](path, arguments.out, shared)

    scores = run_logs(arguments, TITLES, fit_log, print_tables)
    print_summary(scores, "recall@10", (PAPER, *RIVALS, "ease"))
    draw(scores, arguments.figures / "paper-atem.png")


if __name__ == "__main__":
    main()
