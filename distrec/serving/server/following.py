"""A model that follows its store's live version, under rules and offers that follow their files."""

import tempfile
from collections.abc import Callable, Mapping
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
from distrec.recommend.side_inputs import Say, SideInputs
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

    def with_side_inputs(self, bundle: Bundle, manifest: BundleManifest, say: Say | None = None) -> Bundle:
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            side = SideInputs.open(self.settings.users, self.settings.offers, self.settings.on, self.log, Path(scratch))
            return side.applied_to(bundle, manifest, say or (lambda _: None))


class _Files:
    """They are read once they have stayed the same from one look to the next, and so are not being written."""

    def __init__(self, log: LogSettings, *paths: str | None) -> None:
        self._paths, self._encoding = [path for path in paths if path], log.encoding
        self.read = self._seen = self._stamps()

    def follow(self, read: Callable[[], None]) -> None:
        now, before = self._stamps(), self._seen
        self._seen = now
        if now is None is before:
            raise InputError(f"This replica cannot see {' or '.join(self._paths)}. Put files where every node can.")
        if now == before != self.read:
            read()
            self.read = now

    def _stamps(self) -> object:
        """None where this node cannot see them."""
        try:
            with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
                files = find_files(self._paths, self._encoding, Path(scratch))[0] if self._paths else []
                return [(file.name, file.stamp()) for file in files]
        except (InputError, OSError):
            return None


class Follower:
    """`refresh` may run beside answers: what is new takes over by one assignment, and only when it is ready.

    An experiment's `arm` also keeps out all that the `usual` follower's rules do. The driver's trial has `say`.
    """

    responder: Responder
    lists: PublishedLists | None

    def __init__(
        self,
        job: ServingJob,
        gpus: Gpus,
        events: LiveEvents | None,
        say: Say | None = None,
        arm: Arm | None = None,
        usual: "Follower | None" = None,
    ) -> None:
        self._job, self._gpus, self._events, self._arm, self._usual = job, gpus, events, arm, usual
        self._rules, settings = job.rules, job.settings
        self._rule_files = _Files(job.log, settings.allow, settings.deny, settings.users)
        self._side_files = _Files(job.log, settings.users, settings.offers)
        if self._rule_files.read:  # a replica may start long after the driver read them
            try:
                self._rules = job.read_inputs().rules
            except InputError:
                self._rule_files.read = None  # so that `refresh` tries again, and says what is wrong
        self._load(job.live_bundle(), say)
        self.problems = {"model": "", "rules": "", "side inputs": ""}

    def refresh(self, retries_model: bool) -> None:
        """Loading a model or offers that have failed costs too much to try each time. Neither may hold up a recall."""
        for name, step in (
            ("model", self._follow_store),
            ("rules", self._follow_rules),
            ("side inputs", self._follow_side_inputs),
        ):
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
        manifest, bundle = self.responder.manifest, self.responder.bundle
        if self._usual and self._usual.responder.rules is not self._inherited:
            self._respond(manifest, bundle, self._rules, self._kept)
        self._rule_files.follow(lambda: self._respond(manifest, bundle, self._job.read_inputs().rules, self._kept))

    def _follow_side_inputs(self) -> None:
        manifest, bundle = self.responder.manifest, self.responder.bundle
        self._side_files.follow(
            lambda: self._respond(manifest, self._with_side_inputs(bundle, manifest), self._rules, self._kept)
        )

    def _with_side_inputs(self, bundle: Bundle, manifest: BundleManifest, say: Say | None = None) -> Bundle:
        return bundle if self._arm and self._arm.baseline else self._job.with_side_inputs(bundle, manifest, say)

    def _load(self, manifest: BundleManifest, say: Say | None = None) -> None:
        lists = None if self._usual else PublishedLists.of_users(manifest)
        bundle = Bundle.load(manifest).open_all()  # a store may prune this version while it still answers
        bundle = self._arm.model_from(bundle) if self._arm else bundle
        try:
            bundle = self._with_side_inputs(bundle, manifest, say)
        except (InputError, OSError):
            if say:
                raise
            self._side_files.read = None  # the version answers by its own, and `refresh` says what is wrong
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
