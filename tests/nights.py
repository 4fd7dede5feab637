"""A warm `nightly` on two workers, whose driver can be killed and is then run again, as a scheduler would do."""

import os
import signal
from datetime import datetime

import polars as pl

import distrec
from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store
from tests.forking import kill_tree
from tests.nodes import Command
from tests.planted import basket_log
from tests.workflows.publishing.runs import files_in

K, EPOCHS = 5, 4
LOG = basket_log(900)
_MODEL = {"model.name": "atem", "model.dim": 8, "train.epochs": EPOCHS, "train.patience": 0, "train.batch_size": 64}
_SETTINGS = _MODEL | {"train.checkpoint_seconds": 0, "evaluate.baselines": "", "data.shard_rows": 500}
_SETTINGS |= {"score.k": K, "cluster.workers": 2, "publish.keep": 2}
# The first write of each step of publishing.
_FIRST_WRITES = {"copy": ".pending-", "switch": "live.json"}


def eve(folder):
    """Writes tonight's log, and trains yesterday's model."""
    LOG.write_parquet(folder / "log.parquet")
    distrec.fit(LOG.filter(pl.col("time") < datetime(2023, 11, 15, 8)), out=folder / "yesterday", settings=_MODEL)
    return folder


class Night:
    def __init__(self, eve, uri, python, address, ends_with, deaths=(), environment=os.environ, changes=None):
        """Each of `deaths` is a step of publishing and a number of writes, after which one driver is killed."""
        self.store, self.run = Location.parse(uri) / "store", Location.parse(uri) / "runs" / "2024-01-01"
        for _ in range(2):  # so that tonight has a version to remove
            self.old = Store.open(self.store).add(Snapshot.of(Location.parse(eve / "yesterday")), keep=2)
        self.old_files, self.deaths, self.kills = self.files_of(self.old), list(deaths), []
        places = {"job.logs": eve / "log.parquet", "job.out": self.run.parent, "train.warm_start": self.store}
        settings = (f"--set={key}={value}" for key, value in (places | _SETTINGS | (changes or {})).items())
        arguments = ["nightly", "--date", self.run.name, "--to", self.store, "--address", address, *settings]

        def drive():
            step, count = self.deaths[0] if self.deaths else ("copy", 0)
            command = [python, "-m", "tests.dying", _FIRST_WRITES[step], count, *arguments]
            return Command(command, eve, environment, ends_with)

        self.drive, self.driver, self.seen_live = drive, drive(), set()

    def files_of(self, version):
        return files_in(str(self.store / version.path))

    def kill_driver(self):
        kill_tree(self.driver.process)
        self.check()
        self.driver = self.drive()

    def check(self):
        """The old version is unchanged, the live one is sound, and the run shows nothing partial."""
        store = Store.open(self.store)
        assert self.old in store.history and self.files_of(self.old) == self.old_files
        assert not store.fault(store.live)
        self.seen_live.add(store.live)
        for manifest in Snapshot.of(self.run).artifacts.values():
            manifest.verify()
            assert not self.run.is_local or len(manifest.folder.children()) == len(manifest.names()) + 1

    def finish(self):
        """What is live in the end: the weights, the metrics, and the lists in every Parquet file, named or not."""
        while self.driver.process.wait(1800) == -signal.SIGKILL:
            self.kills.append(self.deaths.pop(0)[0])
            self.kill_driver()
        output = self.driver.finish()
        self.check()
        new, *earlier = Store.open(self.store).history
        assert self.seen_live | {self.old} == {new, self.old} and earlier == [self.old]
        assert f"Live: {self.store / new.path}" in output
        assert [info.base_name for info in (self.store / "versions").children()] == [self.old.name, new.name]

        models, files = Snapshot.of(self.store / new.path).artifacts, self.files_of(new)
        assert models["final"]["warm_start"] and models["final"]["workers"] == 2
        parts = [content for name, content in files.items() if name.startswith("lists/") and name.endswith(".parquet")]
        lists = pl.concat(map(pl.read_parquet, parts)).sort("query", "rank")
        assert lists["query"].to_list() == sorted(LOG["user"].unique().to_list() * K)
        weights = [models[phase].file("weights.safetensors").open().read() for phase in ("evaluated", "final")]
        return weights, (self.store / new.path / "metrics.json").read_json()["metrics"], lists.rows()
