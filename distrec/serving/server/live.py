"""What answers: a run's model or whichever a store has live, its published lists, and the rules' files."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from distrec.data.reading.log import LogSettings
from distrec.data.reading.sources import find_files
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import Bundle, BundleManifest, bundle_manifest
from distrec.recommend.rules.lasting import published_rules
from distrec.recommend.rules.rules import Rules
from distrec.retrieval.search import Gpus
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL
from distrec.runtime.store import live_run
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.access import Token
from distrec.serving.server.body import RequestBody
from distrec.serving.server.published import PublishedLists
from distrec.serving.server.responder import STORE, Json, Responder


@dataclass(frozen=True)
class ServingJob:
    source: Location  # a run or a store
    settings: ScoreSettings
    rules: Rules = field(default_factory=Rules)  # as the driver read them
    log: LogSettings = field(default_factory=LogSettings)
    classes: UserModels = ()
    token: Token | None = None

    def live_bundle(self) -> BundleManifest:
        return bundle_manifest(live_run(self.source) / FINAL, self.classes)

    def read_inputs(self) -> ScoreInputs:
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            return ScoreInputs.open(self.settings, self.log, None, Path(scratch), further_keys=[STORE])

    def stamps(self) -> object:
        """What changes when the rules' files do. None where this node cannot see them."""
        paths = [path for path in (self.settings.allow, self.settings.deny, self.settings.users) if path]
        try:
            with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
                files = find_files(paths, self.log.encoding, Path(scratch))[0] if paths else []
                return [(file.name, file.stamp()) for file in files]
        except (InputError, OSError):
            return None


class LiveModel:
    """`refresh` may run beside `answer`: what is new takes over by one assignment, and only when it is ready."""

    def __init__(self, job: ServingJob, gpus: Gpus = ()) -> None:
        self._job, self._gpus, self._rules = job, gpus, job.rules
        self._read = self._seen = job.stamps()
        if self._read:  # a replica may start long after the driver read them
            try:
                self._rules = job.read_inputs().rules
            except InputError:
                self._read = None  # so that `refresh` tries again, and says what is wrong
        self._responder = self._respond_by(manifest := job.live_bundle(), self._rules)
        self._lists = PublishedLists.of_users(manifest)
        self._problems = {"model": "", "rules": ""}
        self._counts = Counter(requests=0, batches=0)

    def answer(self, bodies: list[RequestBody]) -> list[Json | InputError]:
        self._counts.update(requests=len(bodies), batches=1)
        return self._responder.answer(bodies)

    def published(self, user: str, store: str | None = None) -> Json:
        responder, lists = self._responder, self._lists
        if not lists:
            raise LookupError("The live run has no lists per user. POST /recommend with a user makes one.")
        if (rows := lists[user]) is None:
            raise LookupError(f"There is no list for the user {user[:60]!r}.")
        return {"items": responder.sifted(rows, user, store), "list": lists.kind, **responder.identity}

    @property
    def vector_bytes(self) -> int:
        return self._responder.bundle.vector_bytes

    def health(self) -> Json:
        return {**self._responder.identity, "rules": self._responder.bars, "problem": self.problem, **self._counts}

    @property
    def problem(self) -> str | None:
        """Why the last refresh kept what was there."""
        return " ".join(filter(None, self._problems.values())) or None

    def refresh(self, retries_model: bool = True) -> None:
        """Loading a model that has failed costs too much to try each time. That must not hold up a recall."""
        for name, step in (("model", self._follow_store), ("rules", self._follow_rules)):
            if name == "rules" or retries_model or not self._problems[name]:
                try:
                    step()
                    self._problems[name] = ""
                except Exception as error:  # whatever is wrong with what is new, the old still works
                    self._problems[name] = str(error) or repr(error)

    def _follow_store(self) -> None:
        if (manifest := self._job.live_bundle()) != self._responder.manifest:
            lists = PublishedLists.of_users(manifest)
            self._responder, self._lists = self._respond_by(manifest, self._rules), lists
        self._lists = PublishedLists.of_users(manifest, self._lists)

    def _follow_rules(self) -> None:
        """A file is read once it has stayed the same from one look to the next, and so is not being written."""
        now, before = self._job.stamps(), self._seen
        self._seen = now
        if now is None is before:
            raise InputError("This replica cannot see the rules' files. Put them where every node can.")
        if now == before != self._read:
            rules, old = self._job.read_inputs().rules, self._responder
            self._responder = Responder(
                old.manifest, old.bundle, self._job.settings, rules.beside(self._kept), self._gpus
            )
            self._rules, self._read = rules, now

    def _respond_by(self, manifest: BundleManifest, rules: Rules) -> Responder:
        bundle = Bundle.load(manifest).open_all()  # a store may prune this version while it still answers
        kept = published_rules(manifest.folder.parent)
        responder = Responder(manifest, bundle, self._job.settings, rules.beside(kept), self._gpus)
        self._kept = kept
        return responder
