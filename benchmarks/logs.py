"""Public logs as `item`, `time`, and `basket` or `user`, given the folder that holds them."""

from datetime import timedelta
from pathlib import Path

import polars as pl

from distrec.cli import demo

_LEAST_PURCHASES, _LEAST_CLICKS = 30, 15


def tafeng(folder: Path) -> pl.DataFrame:
    """Ta-Feng's four months in one file. A basket is a customer's day."""
    rows = pl.read_csv(folder / "tafeng.csv.gz", infer_schema=False)
    day = pl.col("TRANSACTION_DT")
    basket = pl.concat_str("CUSTOMER_ID", day, separator="|")
    return _frequent(rows.select(basket=basket, item="PRODUCT_ID", time=day.str.to_datetime("%m/%d/%Y")))


def globo(folder: Path) -> pl.DataFrame:
    """Globo.com's news clicks in one file."""
    time = pl.from_epoch("click_timestamp", "ms")
    clicks = pl.read_parquet(folder / "globo.parquet").select(user="user_id", item="click_article_id", time=time)
    clicks = clicks.cast({"user": pl.String, "item": pl.String})
    return _with_at_least(_LEAST_CLICKS, "user", clicks).sort("user", "time", "item")


def tafeng_sales(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Every row, with its customer and amounts, and the catalog."""
    rows, day = pl.read_csv(folder / "tafeng.csv.gz", infer_schema=False), pl.col("TRANSACTION_DT")
    user, units, paid = pl.col("CUSTOMER_ID"), pl.col("AMOUNT").cast(int), pl.col("SALES_PRICE").cast(float)
    log = rows.select(
        basket=user + "|" + day,
        user=user.cast(int),
        item="PRODUCT_ID",
        time=day.str.to_datetime("%m/%d/%Y"),
        quantity=units,
        price=paid / units,
    )
    return log, rows.group_by(item="PRODUCT_ID", maintain_order=True).agg(category="c" + pl.first("PRODUCT_SUBCLASS"))


def journey_sales(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Likewise."""
    item, units = pl.col("product_id").cast(str), pl.col("quantity").cast(int)
    sold = pl.read_parquet(demo.log_file()).filter(units > 0)
    log = sold.select(
        basket=pl.col("basket_id").cast(str),
        user=pl.col("household_id").cast(int),
        item=item,
        time="transaction_timestamp",
        quantity=units,
        price=pl.col("sales_value") / units,
    )
    names = {"department": "department", "category": "product_category", "type": "product_type"}
    columns = {name: pl.col(header).cast(str) for name, header in names.items()}
    products = pl.read_parquet(Path(demo.log_file()).with_name("products.parquet"))
    return log, products.select(item=item, **columns, manufacturer="m" + pl.col("manufacturer_id").cast(str))


def journey_offers(file: Path) -> pl.DataFrame:
    """Writes the 21 million weekly displays and mailers. Returns each customer's usual store and any demographics."""
    sales, beside = pl.read_parquet(demo.log_file()), Path(demo.log_file()).with_name
    day = pl.col("transaction_timestamp").dt.date()
    weeks = sales.lazy().group_by("week").agg(start=day.median().dt.date().dt.truncate("1w"))
    offers = pl.scan_parquet(beside("promotions.parquet")).join(weeks, on="week", maintain_order="left")
    places = {name: pl.col(f"{name}_location").cast(str) for name in ("display", "mailer")}
    end = pl.col("start") + timedelta(days=6)
    offers.select("start", end=end, item=pl.col("product_id").cast(str), store="store_id", **places).sink_parquet(file)
    homes = sales.group_by("household_id").agg(store=pl.col("store_id").mode().min())
    known = homes.join(pl.read_parquet(beside("demographics.parquet")), on="household_id", how="left")
    return known.rename({"household_id": "user"}).sort("user")


def _frequent(baskets: pl.DataFrame) -> pl.DataFrame:
    once = baskets.filter(pl.struct("basket", "item").is_first_distinct())
    return _with_at_least(2, "basket", _with_at_least(_LEAST_PURCHASES, "item", once))


def _with_at_least(rows: int, key: str, log: pl.DataFrame) -> pl.DataFrame:
    return log.filter(pl.len().over(key) >= rows)
