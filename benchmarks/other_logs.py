"""The defaults beside the best baseline, on the test slices of four more logs, as the mean of several seeds.

python -m benchmarks.other_logs DATA_FOLDER --out FOLDER
"""

from benchmarks.paper_output import parse_arguments, print_table, with_interval
from benchmarks.paper_runs import Experiment, Scores, Settings

FILES = {
    "tmall": "tmall.parquet",
    "movielens": "ml-latest-small/ratings.csv",
    "yoochoose": "yoochoose.parquet",
    "movietweetings": "movietweetings-ratings.dat.gz",
}
COLUMNS: dict[str, Settings] = {
    "tmall": {"log.basket_col": "session", "log.time_col": "position"},
    "movielens": {"log.user_col": "userId", "log.item_col": "movieId", "log.time_col": "timestamp"},
    "yoochoose": {"log.user_col": "session", "log.time_col": "position"},
    "movietweetings": {"log.columns": "user,item,rating,time"},
}
BASELINES = ("popular", "item-knn", "item-cf", "ease")
SEEDS = range(3)
METRICS = ("recall@20", "ndcg@20")


def measure(log: str, experiment: Experiment, seeds: range = SEEDS) -> None:
    ours = {f"seed-{seed}": experiment.fit(f"seed-{seed}", {"train.seed": seed}) for seed in seeds}
    scores = Scores(ours | {name: experiment.fit(name, {"model.name": name}) for name in BASELINES}, {"mean": [*ours]})
    rows = []
    for metric in METRICS:
        best = max(BASELINES, key=lambda name: scores.of(name, metric).value)
        difference = with_interval(scores.of("mean", metric, minus=best), "+")
        rows.append([metric, scores.of("mean", metric).value, best, scores.of(best, metric).value, difference])
    print_table(log, ["Metric", "Default", "Best baseline", "Its figure", "Difference"], rows)
    print(
        f"\n{ours['seed-0'].describe_log()} {ours['seed-0'].manifest['decisions']['anonymous']['sentence']}", flush=True
    )


def main() -> None:
    arguments = parse_arguments(__doc__, FILES, None)
    for log, path in arguments.logs.items():
        shared = COLUMNS[log] | ({"train.epochs": arguments.epochs} if arguments.epochs else {})
        measure(log, Experiment(path, shared, arguments.out / log))


if __name__ == "__main__":
    main()
