"""Reading an experiment's file, and sharing a scoring job out among its arms."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from distrec.data.query_files import write_query_file
from distrec.data.reading.log import LogSettings
from distrec.data.recent.events import EventReader
from distrec.data.schema import ARM, QUERY, USER
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.recommend.lists import NO_HISTORIES
from distrec.recommend.penalties import check_novelty
from distrec.recommend.rules.lasting import published_rules
from distrec.recommend.rules.rules import ItemRules, Rules
from distrec.runtime.artifacts import fingerprint
from distrec.runtime.errors import InputError, did_you_mean
from distrec.runtime.location import Location
from distrec.runtime.run_layout import ARMS, FINAL
from distrec.runtime.store import Store, live_run
from distrec.runtime.store.version import NAME, is_version
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.parts import parts_of
from distrec.serving.batch.scorer import ScoringJob
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.experiment import Arm, Experiment, Split
from distrec.workflows.config import Config, read_toml
from distrec.workflows.run import Run

_COUNTING = [name for name, model in BASELINES.items() if model.needs_users]
_SETTINGS = [each.name for each in fields(ScoreSettings) if each.name not in ("queries", "per", "experiment")]
_NEED_ODDS = (
    "boost",
    "value",
    "new_slots",
    "novelty",
    "variety",
)  # which a baseline does not inherit


class _ArmTable(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    share: float = Field(gt=0, le=100)
    version: str | None = Field(None, min_length=1)
    baseline: str | None = None


class _File(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    name: str = Field(min_length=1)
    arms: dict[str, _ArmTable] = Field(min_length=2, max_length=20)


def read_experiment(config: Config, source: Location) -> Experiment | None:
    """`source` is the run, store or version that makes the usual lists."""
    if (path := config.score.experiment) is None:
        return None
    try:
        file = _File.model_validate(content := read_toml(path, "--experiment"))
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise InputError(
            f"In {path}, {'.'.join(map(str, first['loc']))}: {first['msg']}. An experiment has a name, and for each of "
            "2 to 20 arms a table such as [arms.control] with its share."
        ) from None
    total = sum(table.share for table in file.arms.values())
    if not any(math.isclose(total, whole, rel_tol=0.011) for whole in (1, 100)):  # thirds are written as 0.33
        raise InputError(f"The shares in {path} add up to {total:g}. Make that 1, or 100.")
    arms, without_lists = {}, []
    for name, table in file.arms.items():
        try:
            if not name.strip():
                raise InputError("Give it a name.")
            if (table.model_extra or {}).get("list") == "none":
                if len(table.model_fields_set) > 2:
                    raise InputError("It has no list, and so takes nothing but its share.")
                without_lists.append(name)
            elif len(table.model_fields_set) > 1:
                arms[name] = _arm(table, config, source)
        except InputError as error:
            raise InputError(f"In {path}, the arm {name!r}: {error}") from None
    if len(without_lists) == len(file.arms):
        raise InputError(f"No arm in {path} has lists, so there is nothing to compare.")
    shares = {name: table.share / total for name, table in file.arms.items()}
    title = unicodedata.normalize("NFC", file.name)  # or an editor's way of saving accents would move customers
    return Experiment(Split(title, shares, without_lists, fingerprint(repr(content))), arms)


def _arm(table: _ArmTable, config: Config, source: Location) -> Arm:
    given: Mapping[str, Any] = table.model_extra or {}
    for key in given.keys() - _SETTINGS:
        guess = did_you_mean(key, [*_SETTINGS, *_ArmTable.model_fields])
        raise InputError(f"Unknown key {key}.{guess} Give a version, a baseline, or settings of `score`.")
    if table.baseline is not None and table.baseline not in _COUNTING:
        raise InputError(
            f"The baseline must be one of {', '.join(_COUNTING)}. Train any other with --model, and give that run as "
            "the version."
        )
    dropped = [*_NEED_ODDS * bool(table.baseline), *["keep_seen"] * ("list" in given)]
    version = _version(table.version, config, source) if table.version else None
    if version and "offers" not in bundle_manifest(live_run(version) / FINAL, config.classes).content:
        dropped += ["offers", "on"]
    usual = {key: each for key, each in config.given.items() if key not in [f"score.{name}" for name in dropped]}
    settings = replace(config, given=usual).changed({f"score.{key}": each for key, each in given.items()}).score
    return Arm(settings, version, table.baseline)


def _version(given: str, config: Config, source: Location) -> Location:
    if not NAME.fullmatch(given):
        return Location.parse(given)
    store = Store.open(source.parent.parent if is_version(source) else source)
    store = Store.open(Location.parse(config.publish.to)) if config.publish.to and not store.live else store
    return store.folder_of(store.find(given))


@dataclass(frozen=True)
class _Loaded:
    settings: ScoreSettings
    bundle: Bundle
    rules: ItemRules
    made_from: list[str]


@dataclass(frozen=True)
class ScoredExperiment:
    """Each arm is an ordinary job on its own customers' queries."""

    split: Split
    usual: Bundle
    arms: dict[str, _Loaded]

    @classmethod
    def open(cls, run: Run, usual: Bundle, rules: Rules, log: LogSettings) -> Self | None:
        """What the usual `rules` keep out, no arm lists."""
        if (experiment := read_experiment(run.config, run.folder)) is None:
            return None
        if usual.customers is None:
            raise InputError(NO_HISTORIES)
        arms = {}
        for name, arm in experiment.arms.items():
            inputs, bundle = ScoreInputs.open(arm.settings, log, None, run.scratch), usual
            side = run.side_inputs(log, arm.settings)
            own, made_from = inputs.rules, [inputs.fingerprint(), fingerprint(side.digests)]
            manifest = bundle_manifest((live_run(arm.source) if arm.source else run.folder) / FINAL, run.config.classes)
            if arm.source:
                bundle, own = Bundle.load(manifest), own.beside(published_rules(manifest.folder.parent))
                bundle = replace(bundle, newer_table=usual.newer_table)
                made_from.append(manifest.fingerprint)
            if bundle.customers is None or bundle.vocabulary.ids.dtype != usual.vocabulary.ids.dtype:
                raise InputError(f"The arm {name!r} has no customers, or item ids of another type than the others'.")
            bundle = arm.model_from(bundle) if arm.baseline else side.applied_to(bundle, manifest)
            check_novelty(arm.settings.novelty, bundle.name)
            arms[name] = _Loaded(arm.settings, bundle, own.beside(rules).for_items_of(bundle), made_from)
            arms[name].rules.eligible.list_length(arm.settings.k)
        return cls(experiment.split, usual, arms)

    def fingerprint(self) -> str:
        return fingerprint(self.split.digest, [arm.made_from for arm in self.arms.values()])

    def jobs(self, usual: ScoringJob, files: Sequence[Location]) -> Iterator[tuple[ScoringJob, Bundle]]:
        """In place of the `usual` one on those query `files`. Every assigned customer goes into the draft's ARMS."""
        staged: dict[str | None, list[Location]] = {name: [] for name in (None, *self.arms)}
        assert self.usual.customers
        assigned, reader = list[pl.DataFrame](), EventReader(self.usual.customers, self.usual.vocabulary)
        for index, file in enumerate(files):
            with file.open() as source:
                queries = pl.read_parquet(source.read())
            ids = queries[QUERY if usual.per == "user" else USER]
            users = reader.users(ids)
            queries = queries.with_columns(pl.Series(ARM, self.split.arms_of(users), pl.String))
            ids = pl.Series(users, dtype=pl.String) if ids.dtype == pl.String else ids
            assigned.append(pl.DataFrame({USER: ids, ARM: queries[ARM]}).drop_nulls())
            others = [*self.arms, *self.split.without_lists]
            for number, name in enumerate(staged):
                own = queries.filter(arm=name) if name else queries.remove(pl.col(ARM).is_in(others))
                staged[name] += [write_query_file(own, usual.draft, f"arm-{number}-", index)] if len(own) else []
        with usual.draft.file(ARMS).create() as sink:
            table = pl.concat(assigned).unique(maintain_order=True)
            shares = pl.col(ARM).replace_strict(self.split.shares, return_dtype=pl.Float64)
            table.with_columns(share=shares).write_parquet(sink)
        if not any(staged.values()):
            raise InputError("All of these customers are in an arm with no list, so there is nothing to score.")
        first = 0
        for name, own_files in staged.items():
            job, arm = usual, self.arms.get(name or "")
            job = replace(job, bundle=arm.bundle, rules=arm.rules, settings=arm.settings) if arm else job
            if parts := parts_of(own_files, job.rules.eligible.list_length(job.settings.k)):
                yield replace(job, parts=parts, first_part=first), arm.bundle if arm else self.usual
                first += len(parts)
