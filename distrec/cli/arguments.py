"""The commands and their arguments, by the standard library's parser.

Flags here are data that the Python API and the settings page share, so Click would save nothing.
"""

import argparse
from datetime import UTC, date, datetime
from typing import NoReturn

from distrec import __version__
from distrec.runtime.errors import without_credentials
from distrec.workflows.flags import (
    CLUSTER_FLAGS,
    EXPORT_FLAG,
    ITEMS_FLAG,
    KEEP_SEEN_FLAG,
    LIFT_FLAGS,
    LIST_FLAG,
    LIST_FLAGS,
    LOG_FLAGS,
    NAMES_FLAG,
    OFFERS_FLAG,
    RULE_FLAGS,
    SCORE_FLAGS,
    SERVE_FLAGS,
    STORE_FLAG,
    TRAIN_EVERY_FLAG,
    TRAIN_FLAGS,
    TUNE_FLAGS,
    USERS_FLAG,
    VECTORS_FLAG,
    Flag,
)

_LOG_HELP = "a file, folder, glob or URI: CSV, TSV, Parquet, JSON Lines, Excel, Delta, Iceberg, PostgreSQL or SQLite"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_credentials(message))


def command_line() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="distrec",
        description="From an event log to a trained recommender, an honest report and a top-k list for every customer.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"distrec {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, flags: list[Flag] | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if flags is not None:
            added.add_argument(
                "--overwrite", action="store_true", help="replace output made from other data or settings"
            )
            _add_settings(added, flags)
        return added

    demo = command("demo", "the whole job on a real grocery log", TRAIN_FLAGS + CLUSTER_FLAGS)
    demo.add_argument("--out", default="runs/demo", metavar="RUN", help="the run's folder (default: runs/demo)")

    inspect = command("inspect", "show what would be read of a log, and the command to run")
    inspect.add_argument("logs", nargs="+", metavar="LOG", help=_LOG_HELP)
    _add_settings(inspect, LOG_FLAGS)

    training = [*LOG_FLAGS, *TRAIN_FLAGS, ITEMS_FLAG, VECTORS_FLAG, *CLUSTER_FLAGS]
    shipping = [flag for flag in SCORE_FLAGS if flag.name in ("--list", "--keep-seen", "--per", "--queries")]
    for name, summary, flags in (
        ("run", "prepare, train, evaluate and score", [*training, *SCORE_FLAGS]),
        ("prepare", "turn a log into shards", training),
        ("train", "train a model; prepares first when given logs", [*training, USERS_FLAG, OFFERS_FLAG]),
        (
            "tune",
            "search for better settings, and write RUN/best.toml",
            [*training, USERS_FLAG, OFFERS_FLAG, *TUNE_FLAGS, *shipping],
        ),
    ):
        stage = command(name, summary, flags)
        stage.add_argument("logs", nargs="*", metavar="LOG", help=_LOG_HELP)
        stage.add_argument("--out", metavar="RUN", help="the run's folder or URI")

    testing = [KEEP_SEEN_FLAG, LIST_FLAG, *CLUSTER_FLAGS]
    evaluate = command("evaluate", "write RUN/metrics.json and RUN/report.html", [NAMES_FLAG, *RULE_FLAGS, *testing])
    evaluate.add_argument("run", metavar="RUN")

    compare = command("compare", "set runs side by side on the same test cases", testing)
    compare.add_argument("runs", nargs="+", metavar="RUN", help="each is compared with the first")

    score = command(
        "score",
        "write a list for every user, item or query",
        [*SCORE_FLAGS, ITEMS_FLAG, VECTORS_FLAG, *LOG_FLAGS, *CLUSTER_FLAGS],
    )
    score.add_argument("run", metavar="RUN")
    score.add_argument("--out", required=True, metavar="DIR", help="a folder or URI for the lists")

    refresh = command(
        "refresh",
        "a run with RUN's weights, and the histories, sales and lists of a newer log",
        [*SCORE_FLAGS, ITEMS_FLAG, VECTORS_FLAG, *LOG_FLAGS, *CLUSTER_FLAGS],
    )
    refresh.add_argument("source", metavar="RUN", help="a run, or a store")
    refresh.add_argument("logs", nargs="*", metavar="LOG", help="the whole log, with its earlier rows too")
    refresh.add_argument("--out", metavar="DIR", help="the new run's folder or URI")

    publish = command("publish", "make a run's model and lists live in a store, if the run passes the gate")
    publish.add_argument("run", metavar="RUN")
    _add_settings(publish, [STORE_FLAG, EXPORT_FLAG, *CLUSTER_FLAGS])

    command("versions", "list a store's versions, and check every file of each").add_argument("store", metavar="STORE")

    rollback = command("rollback", "make a store's previous version, or any sound one, live")
    rollback.add_argument("store", metavar="STORE")
    rollback.add_argument("--to", dest="version", metavar="VERSION", help="a name that `distrec versions` lists")
    _add_settings(rollback, [EXPORT_FLAG])

    forget = command("forget", "erase customers from runs and stores, and from wherever their lists were exported to")
    forget.add_argument("paths", nargs="+", metavar="PATH", help="a run, a store, lists, or a folder that holds such")
    forget.add_argument("--user", dest="ids", action="append", default=[], metavar="ID", help="may be repeated")
    forget.add_argument("--users", dest="file", metavar="FILE", help="one id a line, or a table with a user column")
    _add_settings(forget, [EXPORT_FLAG, *(flag for flag in LOG_FLAGS if flag.name in ("--user-col", "--encoding"))])

    nightly = command("nightly", "a dated run that is published if it passes the gate; see jobs/nightly.toml")
    nightly.add_argument(
        "--date", type=_day, default=datetime.now(UTC).date(), help="for the run and {date} (default: today)"
    )
    _add_settings(nightly, [STORE_FLAG, TRAIN_EVERY_FLAG, EXPORT_FLAG, *CLUSTER_FLAGS])

    recommend = command("recommend", "print one list")
    recommend.add_argument("run", metavar="RUN")
    recommend.add_argument("items", nargs="*", metavar="ITEM", help="item ids, oldest first")
    recommend.add_argument("--user", metavar="ID", help="the customer whose cart that is or, with no items, whose list")
    recommend.add_argument(LIST_FLAG.name, **LIST_FLAG.options)
    recommend.add_argument("-k", type=int, default=10, help="items in the list (default: 10)")
    recommend.add_argument("--explain", action="store_true", help="show why each item is listed")
    recommend.add_argument("--vectors", metavar="FILE", help="for mdn: Parquet of item, vector, with new items")

    audience = command("audience", "write the customers who are most likely to buy some items", CLUSTER_FLAGS)
    audience.add_argument("run", metavar="RUN")
    audience.add_argument("items", nargs="+", metavar="ITEM", help="item ids")
    audience.add_argument("-k", type=int, default=1000, metavar="N", help="customers for each item (default: 1000)")
    audience.add_argument(
        "--list",
        choices=["next", "new", "again"],
        default="next",
        help="any customer (default), those new to the item, or its buyers",
    )
    audience.add_argument("--out", required=True, metavar="DIR", help="a folder or URI for the table")

    lists = command("export-lists", "write finished lists to a database, Redis, a Delta table or one file")
    lists.add_argument("lists", metavar="LISTS", help="a folder of lists, or a run or store that has one")
    lists.add_argument("--wide", action="store_true", help="one row a query")
    reader = lists.add_mutually_exclusive_group()
    reader.add_argument("--spreadsheet", action="store_true", help="a CSV in which ids such as =1+1 and 007 stay text")
    reader.add_argument("--raw", action="store_true", help="a CSV for a program, even if an id reads as a formula")

    vectors = command("export-vectors", "write a model's item vectors as Parquet of item, vector")
    vectors.add_argument("run", metavar="RUN")
    vectors.add_argument("--for-search", action="store_true", help="the vectors to load into a vector database")
    places = "a .csv, .jsonl or .parquet file, a .delta table, or a postgresql://, sqlite:/// or redis:// URI"
    lists.add_argument("--out", required=True, metavar="URI", help=places)
    vectors.add_argument("--out", required=True, metavar="FILE")
    for export in (lists, vectors):
        export.add_argument("--overwrite", action="store_true", help="replace the file if it exists")

    serve = command("serve", "answer for carts, customers and items over HTTP, and follow a store's live model")
    serve.add_argument("run", metavar="STORE", help="a store, or a run")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    serve.add_argument("--port", type=int, default=8000, help="(default: 8000)")
    _add_settings(serve, [*LIST_FLAGS, *SERVE_FLAGS, *CLUSTER_FLAGS])

    lift = command("lift", "what each arm of an experiment earned, against the control", [*LIFT_FLAGS, *LOG_FLAGS])
    lift.add_argument("arms", metavar="ARMS", help="a table with user and arm columns, or an experiment's lists")
    lift.add_argument("logs", nargs="+", metavar="LOG", help="purchases during the experiment, and best before it too")
    lift.add_argument("--out", required=True, metavar="DIR", help="a folder or URI for report.html and lift.parquet")

    submit = command("submit", "as `ray job submit`, but exits with the job's own status, or 130 if it is stopped")
    submit.add_argument("--address", metavar="URL", help="of the Jobs API (default: RAY_API_SERVER_ADDRESS)")
    submit.add_argument("--working-dir", metavar="DIR", help="a folder to upload, in which the job runs")
    submit.add_argument("words", nargs="*", metavar="-- COMMAND", help="such as: python -m distrec nightly")

    doctor = command("doctor", "check a cluster: versions, GPUs, search, a collective and storage")
    doctor.add_argument("--out", metavar="DIR", help="a folder or URI that every node must share; it is left as it was")
    _add_settings(doctor, CLUSTER_FLAGS)

    for loading in (evaluate, compare, score, refresh, publish, nightly, recommend, audience, vectors, serve):
        loading.add_argument(
            "--model",
            dest="classes",
            action="append",
            metavar="MODULE:CLASS",
            help="a class of your own that a run may hold, and that may therefore be imported",
        )
    return parser


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2025-03-31") from None


def _add_settings(parser: argparse.ArgumentParser, flags: list[Flag]) -> None:
    settings = parser.add_argument_group("settings", "Flags win over --set, and --set over --config.")
    for flag in flags:
        settings.add_argument(flag.name, dest=flag.setting, **flag.options)
    settings.add_argument("--config", metavar="FILE.toml", help="a file of settings")
    settings.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="any one setting")
