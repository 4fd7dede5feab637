"""`forget`, checked by decoding every file, and against logs that never held the customer."""

import json
import shutil
import signal
import subprocess
from collections import Counter
from datetime import timedelta

import polars as pl
import pytest

import distrec
from distrec.cli.main import main
from distrec.data.prepared import Prepared
from distrec.data.schema import SLICES
from distrec.runtime.location import Location
from distrec.runtime.tensor_files import load_tensors
from distrec.sparse.matrices import from_tensors
from tests import ROOT
from tests.planted import basket_log
from tests.recommend.customers.shop import QUICK, shop_log
from tests.serving.server.replica import Replica, publish
from tests.warehouses import DESTINATIONS, destination, lists_in
from tests.workflows.publishing.runs import files_in
from tests.workflows.stored.archives import unpacked

SECRET, MARK = "zoe@example.org", "only zoe buys this"
WAIVED = "--set=publish.waive=live,popularity,baselines", "--set=evaluate.baselines="


def with_secret(log, user="u7"):
    """Each of the customer's baskets also holds the MARK."""
    log = log.with_columns(pl.col("user").replace(user, SECRET))
    marks = log.filter(user=SECRET).unique("basket", maintain_order=True).with_columns(item=pl.lit(MARK))
    return pl.concat([log, marks]).sort("time", maintain_order=True)


LOG = with_secret(shop_log().filter(pl.col("user").str.slice(1).cast(int) < 120).drop("order_number"))
USERS = LOG.select(pl.col("user").unique().sort().replace(SECRET, f"{SECRET} ")).with_columns(
    town=pl.format("town {}", pl.row_index() % 3)
)


def stored_rows(folder):
    """The baskets and customers in a model's tensors, as sets of ids."""
    ids, found = pl.read_parquet(folder / "items.parquet")["item"].to_list(), {}
    for file in folder.glob("*.safetensors"):
        tensors = load_tensors(file)
        for name in (each.removesuffix(".shape") for each in tensors if each.endswith(".shape")):
            if (table := name.rpartition(".")[2]) in ("baskets", "habits", "holders", "inverted_index"):
                matrix = from_tensors(name, tensors)
                rows = (matrix if table in ("baskets", "habits") else matrix.T).tolil().rows
                found[file.name, name] = Counter(frozenset(ids[c] for c in row if c < len(ids)) for row in rows)
    return found


def shard_rows(run, whole=False):
    """Each basket or history with its times, and unless `whole` also the beginnings that earlier slices hold."""
    log, found = Prepared.open(Location.parse(run) / "prepared"), Counter()
    ids = log.full_vocabulary().ids.to_list()
    for shard in log.shards(*SLICES):
        rows = zip(shard.read().items.to_lists(), shard.times().to_lists(), shard.continued(), strict=True)
        found.update((tuple(ids[c] for c in row), tuple(times)) for row, times, more in rows if not (whole and more))
    return found


def traces(folder, text=SECRET):
    """The files that hold the id once they are decoded, or a basket or history with the MARK."""
    found = set()
    for file in (each for each in folder.rglob("*") if each.is_file()):
        content = file.read_bytes()
        if read := {b"PAR1": pl.read_parquet, b"ARRO": pl.read_ipc}.get(content[:4]):
            content += read(content).write_json().encode()
        held = []
        if file.name == "manifest.json" and file.parent.name == "prepared":
            held = [items for items, _ in shard_rows(file.parent.parent)]
        elif file.name == "manifest.json" and file.parent.name in ("final", "evaluated"):
            held = [row for table in stored_rows(file.parent).values() for row in table]
        if text.encode() in content or any(MARK in row for row in held):
            found.add(str(file.relative_to(folder)))
    return found


def lists_of(folder):
    return pl.read_parquet(folder / "*.parquet").sort("query", "rank")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run with attributes, rules by customer, an experiment and a report, and a store with two versions of it."""
    folder, inputs = tmp_path_factory.mktemp("made"), tmp_path_factory.mktemp("inputs")
    run, rankers = folder / "runs/first", {"train.second_stage": True, "train.customers": True}
    distrec.fit(LOG, users=USERS, out=run, settings=QUICK | rankers | {"train.epochs": 1})
    distrec.report(run, settings={"evaluate.baselines": "popular"})
    USERS.select(pl.col("user").str.strip_chars(), item=pl.lit("g0-05")).write_csv(inputs / "deny.csv")
    (inputs / "test.toml").write_text('name = "test"\narms.a.share = 50\narms.b.share = 50')
    options = "-k=3", f"--deny={inputs}/deny.csv", f"--experiment={inputs}/test.toml"
    assert main(["score", str(run), f"--out={run}/lists", *options]) == 0
    assert main(["audience", str(run), MARK, f"--out={folder}/audience"]) == 0
    publish(run, folder / "store")
    publish(run, folder / "store")
    return folder


@pytest.fixture
def shop(made, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return shutil.copytree(made, tmp_path / "shop")


@pytest.mark.filterwarnings("ignore:these lists leave the experiment")
def test_no_file_or_place_holds_them_and_everyone_else_keeps_their_list(quick_cli, shop, request):
    run, store = shop / "runs/first", shop / "store"
    distrec.refresh(run, LOG, out=shop / "runs/refreshed")
    places = [destination(kind, request, shop) for kind in DESTINATIONS]
    files = [[shop / "a.csv", "--spreadsheet", "--wide"], [shop / "a.jsonl"], [shop / "a.parquet"]]
    for out in *([each] for each in places), *files:
        quick_cli("export-lists", store, "--out", *out)
    shutil.copytree(run / "lists", run / ".lists.draft-0123")  # as killed jobs leave them
    shutil.copytree(run / "prepared", next((run / "checkpoints").iterdir()) / "stage-examples")
    (version := store / "versions/20200101T000000Z-00000000/prepared").mkdir(parents=True)
    shutil.copy(run / "prepared/users-00000.parquet", version)
    (store / "versions/.pending-20200101T000000Z-00000000").touch()

    replica = Replica(store, serve__impressions=shop / "shown")
    replica.tell({"user": SECRET, "item": "g1-01"}, {"user": "u8", "item": "g1-01"})
    others = replica.listed("/users/u8")
    assert replica.listed(f"/users/{SECRET}")
    replica.model.impressions.write()
    replica.listed(f"/users/{SECRET}")  # which waits in memory
    before, lists, exported = traces(shop), lists_of(run / "lists"), [lists_in(each) for each in places]
    expected = "prepared/purchases", "prepared/manifest", "final/manifest", "final/users", "lists/arms", "lasting-rules"
    assert all(any(part in name for name in before) for part in (*expected, "refreshed", "events", "shown", "a.csv"))

    assert "password" in quick_cli("forget", shop, "--user", SECRET, status=2).stderr
    assert not traces(shop) and SECRET in lists_in(places[1])[0]
    said = quick_cli("forget", shop, "--user", SECRET, "--export", places[1]).stdout
    assert "removed lists: 1" in said and SECRET not in said
    assert replica.health()["problem"] is None and replica.get(f"/users/{SECRET}").status_code == 404
    assert replica.tell({"user": SECRET, "item": "g1-01"}).json()["accepted"] == 0
    assert replica.listed(user=SECRET, list="again") == [] and replica.listed("/users/u8") == others
    replica.model.impressions.write()
    assert traces(shop) == set() and "<section" in (run / "report.html").read_text()
    assert 'id="lists"' not in (run / "report.html").read_text()

    assert lists_of(run / "lists").equals(lists.filter(pl.col("query") != SECRET))
    for place, (items, labels) in zip(places, exported, strict=True):
        assert lists_in(place) == ({user: each for user, each in items.items() if user != SECRET}, labels)
    for file, *options in files:
        quick_cli("export-lists", store, "--out", again := file.with_stem("b"), *options)
        read = pl.read_parquet if file.suffix == ".parquet" else lambda each: pl.Series([each.read_text()])
        assert read(file).equals(read(again))
    assert "damaged" not in quick_cli("versions", store).stdout
    quick_cli("rollback", store, "--export", places[1])
    quick_cli("score", run, "--out", shop / "again", "-k=3")
    assert set(lists_of(shop / "again")["query"]) == set(LOG["user"]) - {SECRET}


def test_they_stay_out_of_later_logs_and_of_a_run_that_is_published_late(quick_cli, shop, tmp_path):
    quick_cli("forget", store := shop / "store", "--user", SECRET)
    shutil.rmtree(shop / "audience")
    quick_cli("score", run := shop / "runs/first", "--out", run / "lists", "-k=4", "--overwrite")
    assert "erased from the run too" in quick_cli("publish", run, "--to", store, *WAIVED).stdout
    distrec.refresh(store, LOG, out=shop / "refreshed")
    only_on_first_line = LOG.with_columns(pl.when(pl.col("basket").is_first_distinct()).then("user"))
    settings = {"publish.to": str(store)}
    distrec.fit(only_on_first_line, users=USERS, model="tifu-knn", out=shop / "cold", settings=settings)
    assert traces(shop) == set()
    assert MARK not in pl.read_parquet(shop / "cold/final/items.parquet")["item"]


@pytest.mark.parametrize("writes", [3, 24])
def test_a_killed_forget_leaves_a_sound_store_and_is_finished_by_the_next(quick_cli, python, shop, writes):
    command = "forget", str(store := shop / "store"), "--user", SECRET
    done = subprocess.run([python, "-m", "tests.dying", "versions/", str(writes), *command], cwd=ROOT)
    assert done.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL) and traces(store)
    assert "damaged" not in quick_cli("versions", store).stdout
    quick_cli(*command)
    finished = files_in(store)
    assert traces(store) == set() and "nothing to remove" in quick_cli(*command).stdout and files_in(store) == finished


def test_on_an_object_store(bucket):
    distrec.fit(LOG.head(2000), model="tifu-knn", out=f"{bucket}/run")
    distrec.forget(f"{bucket}/run", users=[SECRET])
    for stage in "prepared", "evaluated", "final":
        files = files_in(f"{bucket}/run/{stage}")
        named = json.loads(files["manifest.json"])["files"]
        assert set(files) == {"manifest.json", *(each["path"] for each in named.values())}
    assert not [items for items, _ in shard_rows(f"{bucket}/run") if MARK in items]
    assert distrec.load(f"{bucket}/run").recommend(users=[SECRET], list="again").is_empty()


SMALL = with_secret(basket_log(900)).with_columns(pl.col("time") + (pl.col("time") - pl.min("time")) * 50)
STRAY = SMALL.filter(user=SECRET).head(2).with_columns(pl.col("time") + timedelta(days=900), basket=pl.lit("late"))


@pytest.mark.parametrize(
    ("log", "options"),
    [
        (SMALL.with_columns(pl.col("time").dt.date()), "--set data.shard_rows=200"),
        (SMALL, "--set data.max_basket=4"),
        (SMALL.drop("time"), ""),
        (SMALL.drop("basket"), "--model atem"),
        (pl.concat([SMALL, STRAY]), "--model mdn --set data.window_days=20"),
        (SMALL.drop("basket"), "--set data.max_history=8"),
        (SMALL.drop("basket", "time"), ""),
        (SMALL.drop("basket"), "--set data.protocol=mdn-paper"),
    ],
)
def test_the_shards_become_those_of_a_log_without_them(quick_cli, tmp_path, log, options):
    gone = [SECRET, *(f"u{number}" for number in range(20, 40))]
    (tmp_path / "gone.csv").write_text("\n".join(["customer_id", *gone]))
    for name, rows in ("run", log), ("never", log.remove(pl.col("user").is_in(gone))):
        rows.write_parquet(tmp_path / f"{name}.parquet")
        quick_cli("prepare", tmp_path / f"{name}.parquet", "--out", tmp_path / name, *options.split())
    before = shard_rows(tmp_path / "run", whole=True)
    assert "histories: " in quick_cli("forget", tmp_path / "run", "--users", tmp_path / "gone.csv").stdout
    after, never = (shard_rows(tmp_path / name, whole=True) for name in ("run", "never"))
    assert not traces(tmp_path / "run") and not after - never
    twins = [{(frozenset(items), times) for items, times in rows} for rows in (never - after, before - never)]
    assert twins[0] <= twins[1]  # another's row goes only if it cannot be told from theirs
    assert all(any(row[0] == full[: len(row[0])] for full, _ in after) for row in shard_rows(tmp_path / "run"))
    again = "prepare", tmp_path / "run.parquet", "--out", tmp_path / "run", *options.split()
    assert "Already prepared" in quick_cli(*again).stdout and "erased" in quick_cli(*again, "--overwrite").stdout
    assert shard_rows(tmp_path / "run") == shard_rows(tmp_path / "never")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_what_earlier_formats_stored(quick_cli, tmp_path, version):
    folder = unpacked(ROOT / f"tests/workflows/stored/format-{version}.tar.gz", tmp_path)
    logs = {"baskets": basket_log(), "histories": basket_log()} | ({"customers": shop_log()} if version > 1 else {})
    models = [each for name in logs for each in (folder / name).glob("[ef]*/items.parquet")]
    before, tables = {name: shard_rows(folder / name) for name in logs}, [stored_rows(each.parent) for each in models]
    quick_cli("forget", folder / "store", *(folder / name for name in logs), "--user", "u177")
    assert not [name for name in traces(folder, '"u177"') if not name.startswith("reordered")]
    assert "damaged" not in quick_cli("versions", folder / "store").stdout
    for name, log in logs.items():
        own, gone = log.filter(user="u177"), before[name] - shard_rows(folder / name)
        times, gone_times = set(own["time"].dt.epoch()), {time for _, each in gone for time in each}
        assert times == gone_times if version > 1 or name == "histories" else times <= gone_times
        assert len(distrec.load(folder / name).recommend([["g1-01"]], k=5)) == 5
    for model, old in zip(models, tables, strict=True):
        own = logs[model.parts[-3]].filter(user="u177")
        for (file, name), rows in stored_rows(model.parent).items():
            lost, gained = old[file, name] - rows, rows - old[file, name]
            if name.endswith(("baskets", "habits")):
                assert lost and not gained and all(row <= set(own["item"]) for row in lost), (model, name)
                assert name.endswith("baskets") or len(lost) == 1


def test_a_note_that_names_them_and_ids_as_the_log_spells_them(quick_cli, tmp_path):
    log = basket_log().with_columns(pl.col("user").str.slice(1).str.zfill(6))
    bot = log.tail(900).with_columns(pl.format("x{}", "basket").alias("basket"), user=pl.lit("987654"))
    distrec.fit(pl.concat([log, bot]), model="popular", out=(run := tmp_path / "run"))
    distrec.report(run, settings={"evaluate.baselines": ""})
    assert {"report.html", "metrics.json", "prepared/manifest.json"} <= traces(run, "987654")
    said = quick_cli("forget", run, "--user=987654", "--user=177", "--user=nobody").stdout
    assert not traces(run, "987654") and not traces(run, '"000177"') and "histories: 1" in said


def test_bad_input_changes_nothing_and_damage_holds_up_nothing_else(quick_cli, shop, tmp_path):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "table.csv").write_text("name,town\nzoe,york\n")
    (tmp_path / "other").mkdir()
    before = files_in(shop)
    for *arguments, cause in (
        (shop, "No customer is named"),
        (shop, "--user", " ", "blank"),
        (shop, "--users", tmp_path / "empty.txt", "No customer is named"),
        (shop, "--users", tmp_path / "table.csv", "no user column"),
        (shop, tmp_path / "lost", "--user", SECRET, "is no folder"),
        (shop, tmp_path / "other", "--user", SECRET, "holds no run"),
    ):
        assert cause in quick_cli("forget", *arguments, status=2).stderr
    assert files_in(shop) == before
    (shop / "runs/first/lists/part-00000.parquet").write_text("damaged")
    done = quick_cli("forget", shop / "runs", shop / "store", "--user", SECRET, status=2)
    assert "part-00000.parquet is missing or damaged" in done.stderr
    assert traces(shop / "store") == set()
    distrec.fit(LOG, model="popular", out=shop / "runs/next")  # only its folder can say who was erased
    assert traces(shop / "runs/next") == set()
