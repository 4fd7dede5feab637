"""The settings that are common enough to have a flag."""

from typing import Any, NamedTuple


class Flag(NamedTuple):
    name: str
    setting: str
    options: dict[str, Any]  # for argparse


def _flag(name: str, setting: str, help_: str, **options: Any) -> Flag:
    return Flag(name, setting, {"help": help_, **options})


LOG_FLAGS = [
    _flag("--item-col", "log.item_col", "the column of item ids, unless its name is plain", metavar="COLUMN"),
    _flag("--basket-col", "log.basket_col", "the column of basket ids, or none; A,B makes one key", metavar="COLUMN"),
    _flag("--user-col", "log.user_col", "the column of user ids, or none", metavar="COLUMN"),
    _flag("--time-col", "log.time_col", "the column of times or positions, or none", metavar="COLUMN"),
    _flag("--time-format", "log.time_format", "how times are written, such as %%d/%%m/%%Y", metavar="FORMAT"),
    _flag("--encoding", "log.encoding", "the encoding of text files, such as cp1252 (default: utf-8)", metavar="NAME"),
]
TRAIN_FLAGS = [
    _flag(
        "--model",
        "model.name",
        "atem-mix (the default for baskets), mdn (the default for histories), a baseline such as ease, or module:Class",
        metavar="NAME",
    ),
    _flag("--epochs", "train.epochs", "the most passes over the train slice", metavar="N"),
    _flag("--seed", "train.seed", "the random seed (default: 0)", metavar="N"),
    _flag("--warm-start", "train.warm_start", "an earlier run, or a store, to go on from", metavar="RUN"),
]
VECTORS_FLAG = _flag("--vectors", "vectors.file", "for mdn: Parquet of item, vector", metavar="FILE")
CLUSTER_FLAGS = [
    _flag("--workers", "cluster.workers", "Ray workers, each with a GPU where there are GPUs", metavar="N"),
    _flag("--address", "cluster.address", "a running Ray cluster (default: a private local one)", metavar="ADDRESS"),
]
KEEP_SEEN_FLAG = _flag(
    "--keep-seen", "score.keep_seen", "let a list hold its query's own items", action="store_const", const=True
)
LIST_FLAG = _flag(
    "--list",
    "score.list",
    "per user: new items (default), the next basket, or items to buy again; per item: together (default) or similar",
    choices=["new", "next", "again", "together", "similar"],
)
ITEMS_FLAG = _flag("--items", "catalog.file", "the catalog: item ids, names and any other columns", metavar="FILE")
NAMES_FLAG = _flag("--items", "evaluate.items", "a table of item ids and names, for the report", metavar="FILE")
USERS_FLAG = _flag("--users", "score.users", "a table of customers' attributes, such as age or store", metavar="FILE")
OFFERS_FLAG = _flag("--offers", "score.offers", "a table of item, start, end, and price or store", metavar="FILE")
RULE_FLAGS = [
    _flag("--allow", "score.allow", "list only these items, for all lists or by a key column", metavar="FILE"),
    _flag("--deny", "score.deny", "never list these items, for all lists or by a key column", metavar="FILE"),
    USERS_FLAG,
    _flag("--where", "score.where", 'a condition on the catalog\'s columns, such as "price < 100"', metavar="SQL"),
    _flag("--max-per", "score.max_per", "the most items that share a value", metavar="COLUMN=N", action="append"),
    _flag("--new-in", "score.new_in", "no value that the cart or customer has", metavar="COLUMN", action="append"),
    _flag("--buyers-only", "score.buyers_only", "list such items only to their buyers", metavar="SQL", action="append"),
    _flag("--value", "score.value", 'rank by the chance times a number, such as "price - cost"', metavar="SQL"),
    _flag("--variety", "score.variety", "from 0, which is off, to 1 (default: as validated)", metavar="X"),
    _flag("--reserve", "score.reserve", "N places for the best such items", metavar="N:SQL", action="append"),
    _flag("--boost", "score.boost", "favour items with high values, by score.boost_strength", metavar="COLUMN"),
    _flag("--new-slots", "score.new_slots", "reserve places for items with no events", metavar="N"),
]
LIST_FLAGS = [
    _flag("-k", "score.k", "items in a list (default: 20)", metavar="K"),
    *RULE_FLAGS,
    OFFERS_FLAG,
    _flag("--on", "score.on", "the day that the lists are for (default: the one after the log ends)", metavar="DATE"),
    KEEP_SEEN_FLAG,
    LIST_FLAG,
    _flag("--experiment", "score.experiment", "arms and their shares of the customers", metavar="FILE.toml"),
]
SERVE_FLAGS = [
    _flag("--events", "serve.events", "redis://HOST:PORT, a SQLite file or none (default: in STORE)", metavar="URI"),
    _flag("--impressions", "serve.impressions", "a folder for Parquet files of what was shown", metavar="URI"),
]
SCORE_FLAGS = [
    _flag("--queries", "score.queries", "a table with query and item columns", metavar="FILE"),
    _flag("--per", "score.per", "with no --queries: a list for every user or item", choices=["user", "item"]),
    *LIST_FLAGS,
    _flag("--index", "score.index", "exact or approximate search (default: auto)", choices=["auto", "exact", "ann"]),
]
TUNE_FLAGS = [
    _flag("--trials", "tune.trials", "the most trials, the defaults included (default: 20)", metavar="N"),
    _flag("--minutes", "tune.minutes", "the most time for trials", metavar="N"),
]
LIFT_FLAGS = [
    _flag("--control", "lift.control", "the arm that the others are compared with", metavar="NAME"),
    _flag("--since", "lift.since", "the experiment's first day", metavar="DATE"),
    _flag("--until", "data.until", "its last day (default: the log's)", metavar="DATE"),
    _flag(
        "--shares", "lift.shares", "the planned split, if ARMS has no share column (default: even)", metavar="A=9,B=1"
    ),
    _flag("--detect", "lift.detect", "the lift to size the test for (default: 0.05)", metavar="SHARE"),
]
STORE_FLAG = _flag("--to", "publish.to", "the store's folder or URI", metavar="STORE")
EXPORT_FLAG = _flag(
    "--export", "publish.export", "a database or Delta table for the live lists", metavar="URI", action="append"
)
TRAIN_EVERY_FLAG = _flag(
    "--train-every", "job.train_every", "train on one night in N, and refresh on the others (default: 1)", metavar="N"
)

ALL_FLAGS = [
    *LOG_FLAGS,
    *TRAIN_FLAGS,
    VECTORS_FLAG,
    *CLUSTER_FLAGS,
    NAMES_FLAG,
    ITEMS_FLAG,
    *SCORE_FLAGS,
    *SERVE_FLAGS,
    *TUNE_FLAGS,
    *LIFT_FLAGS,
    STORE_FLAG,
    TRAIN_EVERY_FLAG,
    EXPORT_FLAG,
]

# From a flag's name as a Python argument, such as `item_col`, to its setting.
SETTING_OF = {flag.name.lstrip("-").replace("-", "_"): flag.setting for flag in ALL_FLAGS}
