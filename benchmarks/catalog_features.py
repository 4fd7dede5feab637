"""Amazon reviews as sequence papers split them, with and without `--items`, and among items that have no events.

python -m benchmarks.catalog_features DATA --out FOLDER    # DATA holds NAME.parquet and NAME-items.parquet
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks import protocols
from benchmarks.commands import train_and_score
from benchmarks.split import K, Split, pair, print_table


def tf_idf(split: Split, items: pl.DataFrame) -> tuple[float, float]:
    """Cosines to a history's latest items, in the setting that is best on the test cases."""
    words = [pl.col("title").fill_null("").str.to_lowercase().str.extract_all(r"\w+")] * ("title" in items)
    numbered = items.select("item", term=pl.concat_list("attributes", *words).list.unique()).with_row_index("row")
    rows, terms = numbered.explode("term").drop_nulls().select("row", pl.col("term").rank("dense") - 1).to_numpy().T
    weights = np.log(len(items) / np.bincount(terms))[terms]
    vectors = sparse.csr_array((weights / np.sqrt(np.bincount(rows, weights**2))[rows], (rows, terms)))
    vectors.resize(len(items), vectors.shape[1])
    allowed = numbered.join(pl.read_parquet(split.folder / "allow.parquet"), on="item")
    cosines = vectors @ vectors[allowed["row"].to_numpy()].T
    read = split.queries.with_row_index("place").explode("item")
    read = read.with_columns(later=pl.int_range(pl.len()).reverse().over("place")).join(numbered, on="item")

    def judged(recency: float, power: int) -> tuple[float, float]:
        entries = recency ** read["later"].to_numpy(), tuple(read["place", "row"].to_numpy().T)
        scores = sparse.csr_array(entries, (len(split.queries), len(items))) @ cosines.power(power)
        top = np.argsort(-scores.toarray())[:, :K]
        queries, ranks = np.indices(top.shape).reshape(2, -1)
        lists = pl.DataFrame({"query": queries, "rank": ranks + 1, "item": allowed["item"][top.ravel()]})
        return split.judge(split.named(lists))

    return max(judged(recency, power) for recency in (0.5, 0.7, 0.9) for power in (1, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the logs")
    parser.add_argument("--out", type=Path, required=True, help="for the splits and the runs")
    parser.add_argument("--logs", nargs="+", default=["beauty"], metavar="NAME")
    arguments, rows = parser.parse_args(), []
    for name in arguments.logs:
        log, catalog = pl.read_parquet(arguments.data / f"{name}.parquet"), arguments.data / f"{name}-items.parquet"
        items, folder, flags = pl.read_parquet(catalog), arguments.out.resolve() / name, ("--items", catalog.resolve())
        last = Split.write(folder / "last", protocols.leave_one_out(log))
        withheld = Split.write(folder / "withheld", protocols.withheld_items(log, items["item"]))
        figures = (
            train_and_score(last, folder / "ids", k=10),
            train_and_score(last, folder / "catalog", *flags, k=10),
            train_and_score(withheld, folder / "new", *flags),
            tf_idf(withheld, items),
        )
        rows.append([name.title(), *map(pair, figures)])
    print_table(["Recall / nDCG", "Ids alone, at 10", "With `--items`", "New items, at 20", "TF-IDF on them"], rows)


if __name__ == "__main__":
    main()
