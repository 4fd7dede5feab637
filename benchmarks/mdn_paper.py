"""The MDN paper's experiments: four architectures by 1, 2, 4 and 8 components, beside the baselines.

python -m benchmarks.mdn_paper DATA_FOLDER --out FOLDER
"""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.paper_output import (
    Panels,
    parse_arguments,
    print_differences,
    print_summary,
    print_table,
    run_logs,
    with_interval,
)
from benchmarks.paper_runs import RATE, Experiment, Fit, Scores, Settings, recipe

FILES = {
    "yoochoose": "yoochoose.parquet",
    "movielens": "ml-latest-small/ratings.csv",
    "movietweetings": "movietweetings-ratings.dat.gz",
}
TITLES = {"yoochoose": "Yoochoose", "movielens": "MovieLens-small", "movietweetings": "MovieTweetings"}
ARCHITECTURES = {
    "CBoI-FF": ("cboi", "ff"),
    "RNN-FF": ("rnn", "ff"),
    "RNN-RNN": ("rnn", "rnn"),
    "RNN-ATT-RNN": ("rnn-att", "rnn"),
}
COMPONENTS = (1, 2, 4, 8)
RATES = (0.0003, 0.001, 0.003)
METRICS = tuple(f"{metric}@{k}" for metric in ("precision", "recall", "ndcg") for k in (10, 20))
HEADLINE = "recall@20"
OTHERS: dict[str, Settings] = {
    "recent": {},
    "item-cf": {"model.recency": 1, "model.shrink": 0, "model.lag_power": 0},  # as in the paper
    "imf": {},
    "popular": {},
    "ease": {},
    "mdn": {},  # our defaults
}
# Means over a row or a column of the grid, which are less noisy than any one fit.
GROUPS = {name: [f"{name}-{count}" for count in COMPONENTS] for name in ARCHITECTURES} | {
    f"all-{count}": [f"{name}-{count}" for name in ARCHITECTURES] for count in COMPONENTS
}
COMPARISONS = [
    *(("RNN-ATT-RNN-8", other) for other in OTHERS),
    ("RNN-FF", "CBoI-FF"),
    ("RNN-RNN", "RNN-FF"),
    ("RNN-ATT-RNN", "RNN-RNN"),
    ("all-2", "all-1"),
    ("RNN-ATT-RNN-8", "RNN-ATT-RNN-2"),
    ("item-cf", "imf"),
    *(("mdn", other) for other in ("RNN-ATT-RNN-8", "popular", "ease")),
]


def cut_of(log: str) -> Settings:
    if log == "yoochoose":
        return recipe("recsys15", "data") | {"log.user_col": "session", "train.keep_seen": True}
    if log == "movielens":
        return recipe("movielens20m", "log", "data")
    # These ratings are out of 10, not 5.
    return recipe("movielens20m", "data") | {"log.columns": "user,item,rating,time", "data.min_rating": 8}


def architecture(name: str, components: int) -> Settings:
    encoder, decoder = ARCHITECTURES[name]
    chosen = {"model.encoder": encoder, "model.decoder": decoder, "model.components": components}
    return recipe("movielens20m", "model", "train") | chosen


def fit_all(experiment: Experiment) -> dict[str, Fit]:
    """The grid shares one set of CBOW vectors, and the learning rate that suits RNN-FF-2 on validation."""
    brief = architecture("CBoI-FF", 1) | {"train.epochs": 1}  # which leaves the vectors unchanged
    source = experiment.fit("vectors", brief, final=True)
    shared: Settings = {"vectors.run": str(source.folder)}
    shared[RATE] = rate = experiment.tune("RNN-FF-2", architecture("RNN-FF", 2) | shared, RATES).rate
    grid = {
        f"{name}-{count}": experiment.fit(f"{name}-{count}-{rate:g}", architecture(name, count) | shared)
        for name in ARCHITECTURES
        for count in COMPONENTS
    }
    return grid | {
        name: experiment.fit(name, {"model.name": name} | settings)
        for name, settings in OTHERS.items()
        if name != "recent" or experiment.shared.get("train.keep_seen")  # it lists only seen items
    }


def print_tables(title: str, fits: dict[str, Fit], scores: Scores) -> None:
    def row(name: str) -> list[str | float]:
        figures = {metric: scores.of(name, metric) for metric in METRICS}
        return [name, *(with_interval(each) if metric == HEADLINE else each.value for metric, each in figures.items())]

    print(f"\n## {title}\n\n{fits['mdn'].describe_log()} The grid's learning rate is {fits['RNN-FF-2'].rate:g}.")
    print_table("Accuracy", ["Model", *METRICS], map(row, fits))
    pairs = [pair for pair in COMPARISONS if set(pair) <= {*fits, *GROUPS}]
    print_differences("Paired differences", scores, ("recall@10", HEADLINE, "ndcg@20"), pairs)


def draw(scores: dict[str, Scores], path: Path) -> None:
    metrics = ("precision@20", HEADLINE, "ndcg@20")
    panels, ticks = Panels(len(scores), len(metrics)), [str(count) for count in COMPONENTS]
    for row, (title, log) in enumerate(scores.items()):
        for column, metric in enumerate(metrics):
            axes = panels.at(row, column, title=f"{title}: {metric}", xlabel="Components")
            for name in ARCHITECTURES:
                axes.plot(ticks, [log.of(fit, metric).value for fit in GROUPS[name]], ".-", label=name)
            for name, style in {"item-cf": "--", "popular": ":", "mdn": "-."}.items():
                axes.axhline(log.of(name, metric).value, color="dimgray", linestyle=style, label=name)
    panels.save(path)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(__doc__, FILES, argv)

    def fit_log(log: str, path: Path, shared: Settings) -> dict[str, Fit]:
        return fit_all(Experiment(path, cut_of(log) | shared, arguments.out / log))

    scores = run_logs(arguments, TITLES, fit_log, print_tables, GROUPS)
    print_summary(scores, HEADLINE, (*ARCHITECTURES, "item-cf", "imf", "ease"))
    draw(scores, arguments.figures / "paper-mdn.png")


if __name__ == "__main__":
    main()
