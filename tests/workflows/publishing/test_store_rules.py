"""A store's three rules, under seeded sequences of publishing, rollbacks, kills, full disks and damage.

What is sound is judged here by comparing bytes with the runs', and not by the store's own checksums.
"""

import errno
import io
import json
import os
import random
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from distrec import InputError
from distrec.runtime.artifacts import Artifact
from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store, saying_what_is_live
from distrec.workflows.versions import rollback
from tests.workflows.publishing.runs import files_in

STAGES = {"prepared": "prepared", "evaluated": "model", "final": "model", "lists": "lists"}
KEEP = 3


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The files of each."""
    folders = [Location.parse(tmp_path_factory.mktemp("run")) for _ in range(5)]
    for folder in folders:
        for stage, kind in STAGES.items():
            with Artifact(folder / stage, kind, folder.name).writing() as draft:
                draft.file("data").write_text(f"{stage} of {folder.name}")
    return {folder.path: files_in(folder.path) for folder in folders}


@contextmanager
def failing(fault, at):
    """From the write numbered `at` a disk is full, or a job is dead. An interrupt comes once, just after it."""
    count = 0

    def wrap(owner, name, needs_room=False):
        real = getattr(owner, name)

        def step(*arguments, **options):
            nonlocal count
            if threading.current_thread() is not threading.main_thread():
                return real(*arguments, **options)
            count += 1
            if fault == "kill" and count >= at:
                if count == at and name == "remove" and arguments[0].is_folder():
                    for info in [info for info in arguments[0].children(recursive=True) if info.is_file][::2]:
                        arguments[0].filesystem.delete_file(info.path)
                raise Killed
            if fault == "full disk" and count >= at and needs_room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            result = real(*arguments, **options)
            if fault == "interrupt" and count == at:
                if name == "create":
                    result.close()
                raise KeyboardInterrupt
            return result

        patch.setattr(owner, name, step)

    with pytest.MonkeyPatch.context() as patch:
        for method in ("create", "sync", "write_json", "remove"):
            wrap(Location, method, needs_room=method != "remove")
        for method in ("replace", "unlink"):
            wrap(Path, method)
        yield lambda: count


class Walk:
    def __init__(self, folder, runs, seed):
        self.folder, self.runs, self.rng = folder, runs, random.Random(seed)
        self.files, self.pointer, self.records = {}, None, {}  # the last two as the store itself wrote them
        self.writes, self.ended = {}, set()  # that an unbroken command makes, and the versions that one published

    def step(self):
        if not self.files or self.rng.random() < 0.45:
            return self.publish()
        return self.rng.choice([self.damage, self.damage, self.roll_back, self.choose, self.choose])()

    @property
    def history(self):
        is_whole = self.pointer is not None and self.files.get("live.json") == self.pointer
        return [entry["path"] for entry in json.loads(self.pointer)["history"]] if is_whole else []

    @property
    def versions(self):
        return sorted({"/".join(path.split("/")[:2]) for path in self.files if path.startswith("versions/2")})

    def run_in(self, version):
        """The run whose every file it holds."""
        holds = (run for run, files in self.runs.items() if self.holds(version, files))
        return next(holds, None)

    def holds(self, version, files):
        return all(self.files.get(f"{version}/{name}") == content for name, content in files.items())

    def is_sound(self, version):
        """One that the pointer does not name must also have no damaged record."""
        record = self.files.get(f"{version}/version.json")
        return bool(self.run_in(version)) and (version in self.history or record in (None, self.records.get(version)))

    def damage(self):
        targets = [path for path in self.files if self.history and path.startswith(self.history[0])]
        path = self.rng.choice(self.rng.choice([list(self.files), targets or ["live.json"], ["live.json"]]))
        content, file = bytearray(self.files.get(path, b"")), self.folder / path
        if content and (how := self.rng.choice(["flip", "cut", "lose"])) != "lose":
            at, name = self.rng.randrange(len(content) - 1), content.find(b"checksum")
            content[at + 8 * (0 <= name <= at < name + 8)] ^= 1  # with no checksum, the rest is whole and counts so
            with file.create() as sink:
                sink.write(content if how == "flip" else content[: len(content) // 2])
        else:
            file.remove()
        self.files = files_in(str(self.folder))

    def publish(self):
        run, before = self.rng.choice(list(self.runs)), self.history
        refused = not before and ("live.json" in self.files or self.ended & set(self.versions))
        sound = [version for version in before if self.is_sound(version)]

        def command(console):
            with saying_what_is_live(self.folder, lambda version: version.run == run, console.say):
                Store.open(self.folder).add(Snapshot.of(Location.parse(run)), KEEP)

        can = False if refused else True if before or not self.versions else None
        if self.attempt(command, can, may_remove=True):
            assert self.run_in(self.history[0]) == run
            assert self.history[1:2] == sound[:1]
            self.ended |= {self.history[0]} if self.fault is None else set()

    def roll_back(self):
        before = self.history
        can = len(before) > 1 and self.is_sound(before[1])
        if self.attempt(lambda console: rollback(self.folder, None, console), can, kind="rollback"):
            assert self.history == before[1:]

    def choose(self):
        if choices := sorted(set(self.versions) - set(self.history[:1])):
            version = self.rng.choice(choices)
            if self.attempt(
                lambda console: rollback(self.folder, version, console), self.is_sound(version), "rollback"
            ):
                assert self.history[0] == version

    def attempt(self, command, can, kind="publish", may_remove=False):
        """Whether the pointer changed. `can` says whether the command should succeed if nothing strikes it."""
        before, output, error = self.files, io.StringIO(), None
        sound = {version: self.run_in(version) for version in self.versions if self.is_sound(version)}
        self.fault = self.rng.choice([None, None, None, "kill", "kill", "full disk", "interrupt"])
        writes = self.writes.get(kind, 20)
        at = self.rng.choice([self.rng.randint(1, writes), writes - self.rng.randrange(min(writes, 14))])
        with failing(self.fault, at) as count:
            try:
                command(Console(file=output))
            except (Killed, KeyboardInterrupt, InputError, OSError) as raised:
                error = raised
        if self.fault is None and error is None:
            self.writes[kind] = count()
        for info in self.folder.children():  # a dead job's lease lapses
            if info.base_name.startswith(".lock-"):
                self.folder.at(info.path).remove()
        self.files = after = files_in(str(self.folder))
        if switched := after.get("live.json") != before.get("live.json"):
            self.pointer = after["live.json"]
        self.records = {version: after.get(f"{version}/version.json") for version in self.versions} | self.records

        # Rule 1
        assert not switched or (self.run_in(self.history[0]) and can is not False)
        assert all(after[path] == before[path] for path in after.keys() & before.keys() - {"live.json", ".lock"})
        # Rule 2
        gone = {"/".join(path.split("/")[:2]) for path in before.keys() - after.keys() if path.startswith("versions/2")}
        assert not gone or (may_remove and self.history and not gone & set(self.history))
        for version in gone & set(sound):
            is_old = sum(each > version for each in self.history) >= KEEP
            assert self.run_in(self.history[0]) and (is_old or sound[version] == self.run_in(self.history[0]))
        if switched and may_remove and self.fault is None and len(self.history) == KEEP:
            assert self.versions[0] == min(set(self.history) & set(self.versions))
        # Rule 3
        if not isinstance(error, Killed):
            said = f"Live: {self.folder / self.history[0]}" if self.history else "Nothing is live"
            assert said in output.getvalue()
            assert (error is None) == switched
            assert not isinstance(error, OSError) or f"Cannot write {self.folder}" in str(error) or self.folder.scheme
        assert self.fault or can is None or switched == can
        return switched

    def check_listing(self):
        store = Store.as_found(self.folder)
        listed = {version.path for version in store.versions() if not store.fault(version)}
        assert listed == set(filter(self.is_sound, self.versions))


@pytest.mark.parametrize(("place", "seed", "steps"), [*(("disk", seed, 50) for seed in range(6)), ("s3", 0, 16)])
def test_the_rules_hold_whatever_happens(request, runs, tmp_path, place, seed, steps):
    walk = Walk(
        Location.parse(tmp_path if place == "disk" else request.getfixturevalue("bucket")) / "store", runs, seed
    )
    for step in range(steps):
        walk.step()
        if step % 4 == 3:
            walk.check_listing()


def test_a_version_and_then_the_pointer_would_outlast_a_power_cut(runs, tmp_path, monkeypatch):
    store, synced, switches, fsync, replace = tmp_path / "store", {}, [], os.fsync, Path.replace

    def state(path):
        return {each.name for each in path.iterdir() if each.name[0] != "."} if path.is_dir() else path.read_bytes()

    def is_synced(path):
        return synced.get(path.stat().st_ino) == state(path)

    def record(descriptor):
        fsync(descriptor)
        inode = os.fstat(descriptor).st_ino
        synced[inode] = state(next(path for path in (tmp_path, *tmp_path.rglob("*")) if path.stat().st_ino == inode))

    def switch(draft, target):
        if Path(target).name == "live.json":
            paths = tmp_path, store, store / "versions", *store.glob("versions/**/[!.]*"), draft
            switches.append([path for path in paths if not is_synced(path)])
        return replace(draft, target)

    monkeypatch.setattr(os, "fsync", record)
    monkeypatch.setattr(Path, "replace", switch)
    Store.open(Location.parse(store)).add(Snapshot.of(Location.parse(next(iter(runs)))), KEEP)
    assert switches == [[]]
    assert is_synced(store) and is_synced(store / "live.json")
