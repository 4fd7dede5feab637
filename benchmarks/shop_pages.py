"""Variety, offers, product pages and audiences, on Complete Journey with its last fortnight held out.

python -m benchmarks.shop_pages NIGHT --out FOLDER    # NIGHT is the folder journey-0 that `customer_lists` leaves

That run has no catalog, so the products' types, by which copies and substitutes are judged, are hidden from it.
A second run gets the catalog, the promotions and the demographics.
"""

import argparse
import json
from datetime import timedelta
from itertools import product
from pathlib import Path

import polars as pl

import distrec
from benchmarks import logs
from benchmarks.commands import timed
from benchmarks.split import Split, pair, print_table

K, PAGES, CAMPAIGNS = 10, 500, 200


def variety(models: dict[str, distrec.Recommender], night: Path, types: pl.DataFrame) -> None:
    new, carts = Split(night / "new"), Split(night / "cart")
    lines = pl.read_parquet(carts.queries_file)
    users, in_cart = lines.unique("query", maintain_order=True)["user"], lines.join(types, on="item")

    def substitutes(rows: pl.DataFrame) -> str:
        return f"{len(rows.join(types, on='item').join(in_cart, on=['query', 'type'], how='semi')) / len(rows):.0%}"

    rows = []
    for (name, model), strength in product(models.items(), (0, None)):
        lists = model.recommend(users=new.truth["query"].unique(), k=20, variety=strength).with_columns(query="user")
        most = lists.join(types, on="item").group_by("query", "type").len().group_by("query").agg(pl.max("len"))
        for_carts = carts.named(model.recommend(carts.queries["item"].to_list(), 20, users=users, variety=strength))
        figures = pair(new.judge(lists)), f"{(most['len'] >= 3).mean():.0%}", pair(carts.judge(for_carts))
        rows.append(
            [name + ", `--variety 0`" * (strength == 0), *figures, substitutes(for_carts.filter(pl.col("rank") <= K))]
        )
    rows.append(["What was bought", "", "", "", substitutes(carts.truth.cast({"query": lines["query"].dtype}))])
    print_table(["", "`new`", "Lists with three of a type", "Cart", "Top 10 that share a type with the cart"], rows)


def trials(run: Path) -> None:
    decisions, rows = json.loads((run / "final" / "manifest.json").read_text())["decisions"], []
    for name in ("offers", "attributes"):
        figures = (f"{decisions[name]['ndcg@20'][f'the ranker {each} {name}']:.4f}" for each in ("with", "without"))
        rows.append([name.title(), *figures])
    print_table(["Validation nDCG@20 of `next`", "With", "Without"], rows)


def product_pages(model: distrec.Recommender, log: pl.DataFrame, later: pl.DataFrame, types: pl.DataFrame) -> None:
    sales = log["item"].value_counts().sort("count", "item", descending=True)
    pages = sales.filter(pl.col("count") >= 30)["item"].sample(PAGES, seed=0)
    bought = later.select("basket", "item").unique()
    pairs = bought.rename({"item": "page"}).join(bought, on="basket").remove(pl.col("page") == pl.col("item"))
    pairs = pairs.filter(pl.col("page").is_in(pages.implode()))
    share = bought.group_by("item").agg(share=pl.len() / bought["basket"].n_unique())
    visits = pairs.group_by("page").agg(visits=pl.n_unique("basket"))
    rows = []
    for kind in (None, "together", "similar"):
        lists = model.recommend([[each] for each in pages], K, list=kind)
        lists = lists.select(page=pages.gather(lists["query"]), item="item")
        found = len(pairs.join(lists, on=["page", "item"]))
        by_chance = lists.join(share, on="item").join(visits, on="page").select(pl.col("share").dot("visits")).item()
        typed = lists.join(types, on="item").join(types, left_on="page", right_on="item")
        same = (typed["type"] == typed["type_right"]).mean()
        top, name = lists["item"].is_in(sales["item"][:20].implode()).mean(), f"`{kind}`" if kind else "A cart of one"
        rows.append([name, f"{found / len(pairs):.1%}", f"{found / by_chance:.1f}", f"{same:.0%}", f"{top:.0%}"])
    print_table(["Product page", "Later co-purchases found", "Times chance", "Same type", "Top 20 sellers"], rows)


def audiences(model: distrec.Recommender, log: pl.DataFrame, later: pl.DataFrame) -> None:
    """The share of an item's later buyers who are in the top tenth, over a tenth. Ties go to the more active."""
    items = log["item"].value_counts().filter(pl.col("count") >= 200)["item"].sort().sample(CAMPAIGNS, seed=0)
    is_recent = pl.col("time") > log["time"].max() - timedelta(days=90)
    active = log.group_by("user").agg(active=pl.col("basket").filter(is_recent).n_unique())
    pairs = active.join(items.to_frame(), how="cross").sort("user", "item")
    pairs = (
        pairs.with_columns(model.score_pairs(pairs["user"], pairs["item"])["score"])
        .join(log.group_by("user", "item").agg(before=pl.len()), on=["user", "item"], how="left")
        .join(later.select("user", "item", buys=1).unique(), on=["user", "item"], how="left")
        .fill_null(0)
    )
    lifts = {}
    for name, column in {"distrec": "score", "Bought it most": "before", "Most active": "active"}.items():
        top = pairs.sort(column, "active", "user", descending=True).group_by("item").head(len(active) // 10)
        lifts[name] = f"{10 * top['buys'].sum() / pairs['buys'].sum():.1f}"
    print_table(["Audiences", *lifts], [["The top tenth's lift", *lifts.values()]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("night", type=lambda text: Path(text).resolve())
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True, help="a new folder")
    night, folder = (arguments := parser.parse_args()).night, arguments.out
    folder.mkdir(parents=True, exist_ok=True)
    (sales, items), log = logs.journey_sales(folder), pl.read_parquet(file := Split(night / "new").log)
    files = {name: folder / f"{name}.parquet" for name in ("items", "users", "offers")}
    items.write_parquet(files["items"])
    logs.journey_offers(files["offers"]).write_parquet(files["users"])
    timed("train", file, *(f"--{name}={each}" for name, each in files.items()), "--out", folder / "run")
    plain, later = distrec.load(night / "run"), sales.filter(pl.col("time") > log["time"].max())
    types = items.select("item", "type").drop_nulls()
    variety({"No catalog": plain, "Catalog": distrec.load(folder / "run")}, night, types)
    trials(folder / "run")
    product_pages(plain, log, later, types)
    audiences(plain, log, later)


if __name__ == "__main__":
    main()
