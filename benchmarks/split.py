"""A fixed split of a log, and a judge that shares no code with distrec's evaluation.

The folder holds `train.parquet` (item, time, and basket or user), `queries.parquet` (query, item; oldest first) and
`truth.parquet` (query, item). With no queries, a query is a user of the log. `allow.parquet` may limit the items.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

K = 20


@dataclass(frozen=True)
class Split:
    folder: Path

    @classmethod
    def at(cls, folder: str) -> "Split":
        return cls(Path(folder))

    @classmethod
    def write(cls, folder: Path, tables: dict[str, pl.DataFrame]) -> "Split":
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            table.write_parquet(folder / f"{name}.parquet")
        return cls(folder)

    @property
    def log(self) -> Path:
        return self.folder / "train.parquet"

    @property
    def queries_file(self) -> Path:
        return self.folder / "queries.parquet"

    @property
    def asking(self) -> list[str | Path]:
        """The flags by which `score` answers it."""
        files = {"--queries": self.queries_file, "--allow": self.folder / "allow.parquet"}
        return [part for flag, file in files.items() if file.exists() for part in (flag, file)]

    @cached_property
    def truth(self) -> pl.DataFrame:
        return pl.read_parquet(self.folder / "truth.parquet").cast({"query": pl.Int64})

    @cached_property
    def queries(self) -> pl.DataFrame:
        """A row for each query, whose `item` is a list."""
        return pl.read_parquet(self.queries_file).group_by("query", maintain_order=True).agg("item")

    def named(self, lists: pl.DataFrame) -> pl.DataFrame:
        """With each `query` turned from a row number of `queries` to its id."""
        return lists.with_columns(query=self.queries["query"].gather(lists["query"]))

    def judge(self, lists: pl.DataFrame, k: int = K) -> tuple[float, float]:
        """Recall and nDCG at k, of `query, rank, item`. A query with no list scores zero."""
        tops = lists.filter(pl.col("rank") <= k).select(pl.col("query").cast(pl.Int64), "item", "rank")
        gain = 1 / (pl.col("rank") + 1).log(2)
        best_gain = 1 / (pl.int_range(pl.len()).head(k) + 2).log(2)
        cases = self.truth.join(tops, on=["query", "item"], how="left").group_by("query")
        means = cases.agg(recall=pl.count("rank") / pl.len(), ndcg=gain.sum() / best_gain.sum()).mean()
        return means["recall"].item(), means["ndcg"].item()


def pair(figures: tuple[float, float]) -> str:
    digits = 3 if figures[0] >= 0.1 else 4
    return " / ".join(f"{each:.{digits}f}" for each in figures)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown."""
    lines = [f"| {' | '.join(map(str, each))} |" for each in (header, *rows)]
    print("", lines[0], "|---" * len(header) + "|", *lines[1:], sep="\n", flush=True)
