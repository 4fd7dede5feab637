"""`implicit` and RecTools, from a log's file to a file of every customer's list, as distrec's commands go.

python -m benchmarks.rivals.libraries tune|lists METHOD next|new SPLIT SETTINGS_FOLDER

RecTools needs NumPy 1, and so its own environment. Purchases decay by a tuned half-life. Its two-stage model draws
candidates from `implicit`'s models as they were tuned, and from bestsellers and own purchases, and CatBoost ranks them.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, ItemItemRecommender
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.rivals.search import Choices, best_settings
from benchmarks.split import K, Split

ALS, BM25, TWO_STAGE = "als", "bm25", "two-stage"
_HALF_LIFE = (3, 10, 30, 100, 1000), 30  # days
CHOICES: dict[str, Choices] = {
    ALS: {
        "half_life": _HALF_LIFE,
        "factors": ((4, 16, 64, 256), 64),
        "alpha": ((1, 5, 30, 150), 30),
        "regularization": ((1, 10, 100, 1000), 10),
    },
    BM25: {"half_life": _HALF_LIFE, "K": ((1, 5, 30, 200, 1000), 5), "B": ((0, 0.3, 0.7, 1), 0.3)},
    TWO_STAGE: {"days": ((7, 14, 28), 14), "iterations": ((300, 900), 300)},
}


def _model(method: str, half_life: float, **settings: Any) -> Any:
    return AlternatingLeastSquares(random_state=0, **settings) if method == ALS else BM25Recommender(**settings)


def _weighted(log: pl.DataFrame, half_life: float) -> pl.DataFrame:
    days = (pl.max("time") - pl.col("time")).dt.total_hours() / 24
    return log.with_columns(weight=0.5 ** (days / half_life))


def by_implicit(log: pl.DataFrame, users: pl.Series, task: str, method: str, **settings: Any) -> pl.DataFrame:
    known, items = log["user"].unique().sort(), log["item"].unique().sort()
    weights, *places = _weighted(log, settings["half_life"]).select("weight", pl.col("user", "item").rank("dense") - 1)
    matrix, rows = sparse.csr_matrix((weights, np.array(places))), known.search_sorted(users).to_numpy()
    (model := _model(method, **settings)).fit(matrix, show_progress=False)
    found = model.recommend(rows, matrix[rows], K, filter_already_liked_items=task == "new")[0]
    at, ranks = np.nonzero(found >= 0)
    return pl.DataFrame({"query": users[at], "rank": ranks + 1, "item": items[found[at, ranks]]})


def by_rectools(
    log: pl.DataFrame, users: pl.Series, task: str, first_stage: dict[str, Any], days: int, iterations: int
) -> pl.DataFrame:
    from catboost import CatBoostClassifier
    from pandas import Timedelta
    from rectools.dataset import Dataset
    from rectools.model_selection import TimeRangeSplitter
    from rectools.models import ImplicitALSWrapperModel, ImplicitItemKNNWrapperModel, PopularModel, ranking

    class Counts(ranking.CandidateFeatureCollector):
        def collect_features(self, useritem: Any, dataset: Dataset, fold_info: Any) -> Any:
            rows, pairs = pl.from_pandas(dataset.get_raw_interactions()), pl.from_pandas(useritem)
            rows = rows.with_columns(age=(pl.max("datetime") - pl.col("datetime")).dt.total_hours() / 24)
            sums = [pl.min("age"), *((0.5 ** (pl.col("age") / each)).sum().alias(f"{each}") for each in (3, 20, 200))]
            for keys in (["user_id"], ["item_id"], ["user_id", "item_id"]):
                named = rows.group_by(keys).agg(each.name.prefix(f"{keys}") for each in sums)
                pairs = pairs.join(named, on=keys, how="left", maintain_order="left")
            return pairs.to_pandas()

    sources = [
        ImplicitALSWrapperModel(_model(ALS, **first_stage[ALS] | {"factors": 64})),
        ImplicitItemKNNWrapperModel(_model(BM25, **first_stage[BM25])),
        *(PopularModel(period=Timedelta(days=each)) for each in (7, 60)),
        *[ImplicitItemKNNWrapperModel(ItemItemRecommender(K=1))] * (task == "next"),  # own purchases
    ]
    model = ranking.CandidateRankingModel(
        [ranking.CandidateGenerator(each, 50, keep_ranks=True, keep_scores=False) for each in sources],
        TimeRangeSplitter(f"{days}D", filter_already_seen=task == "new"),
        ranking.CatBoostReranker(
            CatBoostClassifier(iterations, 0.05, verbose=False, random_seed=0, allow_writing_files=False)
        ),
        ranking.PerUserNegativeSampler(40, random_state=0),
        Counts(),
    )
    items, rows = log["item"].unique().sort(), _weighted(log, first_stage[ALS]["half_life"])
    rows = rows.select("weight", user_id="user", item_id=pl.col("item").rank("dense").cast(int) - 1, datetime="time")
    data = Dataset.construct(rows.to_pandas())
    found = pl.from_pandas(model.fit(data).recommend(users.to_numpy(), data, K, filter_viewed=task == "new"))
    return found.select("rank", query="user_id", item=items[found["item_id"]])


def main() -> None:
    action, method, task, split, folder = *sys.argv[1:4], Split.at(sys.argv[4]), Path(sys.argv[5])
    log, files = pl.read_parquet(split.log), {each: folder / f"{each}-{task}.json" for each in CHOICES}
    tuned = {each: json.loads(file.read_text()) for each, file in files.items() if file.exists()}

    def lists(users: pl.Series, **settings: Any) -> pl.DataFrame:
        with threadpool_limits(1, "blas"):  # `implicit` has threads of its own
            if method == TWO_STAGE:
                return by_rectools(log, users, task, tuned, **settings)
            return by_implicit(log, users, task, method, **settings)

    if action == "lists":
        lists(log["user"].unique(), **tuned[method]).write_parquet(split.folder / f"{method}.parquet")
    elif method not in tuned:
        users = split.truth["query"].unique()
        best = best_settings(CHOICES[method], lambda **settings: sum(split.judge(lists(users, **settings))))
        files[method].write_text(json.dumps(best))


if __name__ == "__main__":
    main()
