"""A model that follows its store's live version, under rules that follow their files."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from distrec.data.reading.log import LogSettings
from distrec.data.reading.sources import find_files
from distrec.data.recent.events import EventReader
from distrec.data.recent.histories import RecentEvents
from distrec.data.schema import STORE
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import Bundle, BundleManifest, bundle_manifest
from distrec.recommend.rules.lasting import published_rules
from distrec.recommend.rules.rules import Rules
from distrec.retrieval.search import Gpus
from distrec.runtime.databases import Database
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL
from distrec.runtime.store import live_run
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.events.live import LiveEvents
from distrec.serving.experiment import Arm, Experiment
from distrec.serving.server.access import Token
from distrec.serving.server.published import PublishedLists
from distrec.serving.server.responder import Responder


@dataclass(frozen=True)
class ServingJob:
    source: Location  # a run or a store
    settings: ScoreSettings
    rules: Rules = field(default_factory=Rules)  # as the driver read them
    log: LogSettings = field(default_factory=LogSettings)
    classes: UserModels = ()
    token: Token | None = None
    events: Database | None = None
    impressions: Location | None = None
    experiment: Experiment | None = None
    arms: Mapping[str, "ServingJob"] = field(default_factory=dict)  # of those in `experiment.arms`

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


class Follower:
    """`refresh` may run beside answers: what is new takes over by one assignment, and only when it is ready.

    An experiment's `arm` also keeps out all that the `usual` follower's rules do.
    """

    responder: Responder
    lists: PublishedLists | None

    def __init__(
        self,
        job: ServingJob,
        gpus: Gpus,
        events: LiveEvents | None,
        arm: Arm | None = None,
        usual: "Follower | None" = None,
    ) -> None:
        self._job, self._gpus, self._events, self._arm, self._usual = job, gpus, events, arm, usual
        self._rules = job.rules
        self._read = self._seen = job.stamps()
        if self._read:  # a replica may start long after the driver read them
            try:
                self._rules = job.read_inputs().rules
            except InputError:
                self._read = None  # so that `refresh` tries again, and says what is wrong
        self._load(job.live_bundle())
        self.problems = {"model": "", "rules": ""}

    def refresh(self, retries_model: bool) -> None:
        """Loading a model that has failed costs too much to try each time. That must not hold up a recall."""
        for name, step in (("model", self._follow_store), ("rules", self._follow_rules)):
            if name == "rules" or retries_model or not self.problems[name]:
                try:
                    step()
                    self.problems[name] = ""
                except Exception as error:  # whatever is wrong with what is new, the old still works
                    self.problems[name] = f"What is new cannot be loaded, so the old stays: {str(error) or repr(error)}"

    def _follow_store(self) -> None:
        if (manifest := self._job.live_bundle()) != self.responder.manifest:
            self._load(manifest)
        elif not self._usual:
            self.lists = PublishedLists.of_users(manifest, self.lists)

    def _follow_rules(self) -> None:
        """A file is read once it has stayed the same from one look to the next, and so is not being written."""
        now, before, old = self._job.stamps(), self._seen, self.responder
        self._seen = now
        if self._usual and self._usual.responder.rules is not self._inherited:
            self._respond(old.manifest, old.bundle, self._rules, self._kept)
        if now is None is before:
            raise InputError("This replica cannot see the rules' files. Put them where every node can.")
        if now == before != self._read:
            self._respond(old.manifest, old.bundle, self._job.read_inputs().rules, self._kept)
            self._read = now

    def _load(self, manifest: BundleManifest) -> None:
        lists = None if self._usual else PublishedLists.of_users(manifest)
        bundle = Bundle.load(manifest).open_all()  # a store may prune this version while it still answers
        bundle = self._arm.model_from(bundle) if self._arm else bundle
        if bundle.customers:
            reader = EventReader(bundle.customers, bundle.vocabulary)
            recent = RecentEvents(reader, self._events.of_users) if self._events else RecentEvents.of(reader, [])
            bundle = replace(bundle, recent=recent)
        is_usual_version = self._arm and not self._arm.source
        self._respond(
            manifest, bundle, self._rules, Rules() if is_usual_version else published_rules(manifest.folder.parent)
        )
        self.lists = lists

    def _respond(self, manifest: BundleManifest, bundle: Bundle, rules: Rules, kept: Rules) -> None:
        inherited = self._usual.responder.rules if self._usual else None
        every = rules.beside(kept) if inherited is None else rules.beside(kept).beside(inherited)
        self.responder = Responder(manifest, bundle, self._job.settings, every, self._gpus)
        self._rules, self._kept, self._inherited = rules, kept, inherited
