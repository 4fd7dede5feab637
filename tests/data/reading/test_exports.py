"""One log, as different shops would export it, through `prepare` and `inspect`."""

import gzip
import io
import subprocess
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

from distrec.cli import commands as _commands
from distrec.cli.arguments import command_line
from distrec.data.prepared import Prepared
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.workflows.config import Config
from distrec.workflows.prepare import prepare
from distrec.workflows.run import open_run
from tests.data.reading.logs import workbook, write
from tests.planted import basket_log

NAMES = {"basket": "order_id", "item": "product_id", "user": "customer_id", "time": "timestamp"}
LOG = basket_log(150).rename(NAMES)
CSV = LOG.write_csv()


def timed(time):
    return LOG.with_columns(time(pl.col("timestamp"))).write_csv()


def hive(folder):
    LOG.with_columns(day=pl.col("timestamp").dt.hour()).write_parquet(folder / "log", partition_by="day")
    for file in (folder / "log").rglob("*.parquet"):  # as Spark writes them
        pl.read_parquet(file, hive_partitioning=False).drop("day").write_parquet(file)
    return [folder / "log"]


EXPORTS = {
    "a spreadsheet's CSV": lambda _: (
        "\ufeffsep=;\r\n" + LOG.write_csv(separator=";", line_terminator="\r\n", quote_style="always")
    ),
    "a title, tabs and words": lambda _: "Sales\n\n" + CSV.replace(",", "\t").replace("_id", " ID "),
    "gzip and ::": lambda _: gzip.compress(CSV.replace(",", "::").encode()),
    "zstd and JSON Lines": lambda _: pa.compress(LOG.write_ndjson().encode(), "zstd", asbytes=True),
    "a workbook": lambda _: workbook(orders=[LOG.columns, *LOG.rows()]),
    "Hive": hive,
    "a list a row": lambda _: LOG.group_by(pl.exclude("product_id"), maintain_order=True).agg("product_id"),
    "pandas": lambda _: LOG.to_pandas(),
    "Arrow": lambda _: LOG.to_arrow(),
    "offsets": lambda _: timed(lambda time: time.dt.convert_time_zone("Asia/Kolkata")),
    "seconds": lambda _: timed(lambda time: time.dt.epoch("s")),
    "milliseconds": lambda _: timed(lambda time: time.dt.epoch("ms")),
    "day first": lambda _: timed(lambda time: time.dt.strftime("%d.%m.%Y %H:%M:%S")),
    "month first": lambda _: timed(lambda time: time.dt.strftime("%-m/%-d/%Y %I:%M:%S %p")),
}


def prepared(folder, export, **settings):
    source = [write(folder, export, "export")] if isinstance(export, str | bytes) else export
    with open_run(folder / "run", Config.read(overrides=settings), Console.for_library(False)) as run:
        return prepare(run, source)


def contents(prepared):
    files = sorted(Path(prepared.manifest.folder.path).iterdir())
    tables = {
        file.name: (pl.read_ipc if file.suffix == ".arrow" else pl.read_parquet)(file)
        for file in files
        if file.suffix != ".json"
    }
    return {name: table.rows() for name, table in tables.items()}


@pytest.fixture(scope="module")
def from_csv(tmp_path_factory):
    return contents(prepared(tmp_path_factory.mktemp("plain"), CSV))


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_shards_with_no_flags(tmp_path, from_csv, export):
    assert contents(prepared(tmp_path, EXPORTS[export](tmp_path))) == from_csv


def test_ids_that_look_like_numbers_stay_apart_and_unchanged(tmp_path):
    ids = [*map(str, range(100, 300)), "85123A", "007", "07", "7"]
    text = "basket,item\n" + "".join(f"{number // 4},{item}\n" for number, item in enumerate(ids))
    assert sorted(prepared(tmp_path, text).full_vocabulary().ids) == sorted(ids)


def test_parquet_ids_beyond_a_float_stay_apart_and_a_null_is_counted(tmp_path):
    pl.DataFrame({"basket": sorted([*range(20)] * 3), "item": [2**53, 2**53 + 1, None] * 20}).write_parquet(
        tmp_path / "a"
    )
    result = prepared(tmp_path, [tmp_path / "a"])
    assert sorted(result.full_vocabulary().ids) == [2**53, 2**53 + 1]
    assert result.manifest["dropped"] == {"have no item": 20}


def command(monkeypatch, *arguments):
    """What a command prints, run in this process."""
    console = Console(file=io.StringIO(), width=200)
    monkeypatch.setattr(Console, "for_command", lambda: console)
    _commands.execute(command_line().parse_args(arguments))
    return console.file.getvalue()


def test_inspect_suggests_a_command_that_a_shell_can_run(tmp_path, monkeypatch):
    headers = {"product_id": "Buyer's item no. $(é)", "order_id": "-Receipt #", "timestamp": "Paid at"}
    text = (
        LOG.with_columns(qty=pl.int_range(pl.len()) - 1, note=pl.lit("\x1b[2J"))
        .rename(headers)
        .write_csv(separator="~")
    )
    file = write(tmp_path, text.encode("cp1252"), "Jo's `sales` *.csv")
    shown = command(monkeypatch, "inspect", file, "--encoding", "cp1252", "--set", "log.separator=~")
    assert all(words in shown for words in ("is a guess", "user = customer_id", "data.drop_returns", "2023-11-14"))
    assert "\x1b" not in shown
    monkeypatch.chdir(tmp_path)
    echoed = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {shown.splitlines()[-1]}"], capture_output=True, text=True, check=True
    )
    program, verb, *arguments = echoed.stdout.splitlines()
    assert (program, verb) == ("distrec", "run")
    command(monkeypatch, "prepare", *arguments)
    columns = Prepared.open(Location.parse("runs/first/prepared")).manifest["log"]["columns"]
    assert columns == {role: [headers.get(name, name)] for role, name in NAMES.items()} | {"quantity": ["qty"]}


def test_inspect_reads_an_order_whose_fields_are_merged_cells(tmp_path, monkeypatch):
    whole = LOG.with_columns(pl.col("timestamp").max().over("order_id"))
    merged = whole.with_columns(pl.when(pl.col("order_id").is_first_distinct()).then(pl.exclude("product_id")))
    assert command(monkeypatch, "inspect", write(tmp_path, merged.write_csv())).endswith(" --set log.fill_down=true\n")
    filled = prepared(tmp_path / "a", merged.write_csv(), **{"log.fill_down": True})
    assert contents(filled) == contents(prepared(tmp_path / "b", whole.write_csv()))


def test_inspect_shows_the_columns_before_it_says_what_is_unclear(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="--time-format '%d/%m/%Y' or"):
        command(monkeypatch, "inspect", write(tmp_path, "user,item,date\nann,milk,03/04/2021\n"))
    assert "03/04/2021" in Console.for_command().file.getvalue()
