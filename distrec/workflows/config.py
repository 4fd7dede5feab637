"""Settings from a TOML file, `--set` and flags, checked against each stage's own dataclass."""

import io
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from distrec.data.preparing.settings import DataSettings
from distrec.data.reading.log import LogSettings
from distrec.data.schema import BASKETS, HISTORIES
from distrec.evaluation.gate import PublishSettings
from distrec.evaluation.lift.settings import LiftSettings
from distrec.evaluation.settings import EvaluateSettings
from distrec.models.base import Model
from distrec.models.registry import BASELINES, MODELS
from distrec.models.user_model import UserModels, is_users, user_model
from distrec.runtime.cluster import ClusterSettings
from distrec.runtime.errors import InputError, did_you_mean
from distrec.runtime.location import Location
from distrec.runtime.settings import setting
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.places import ServeSettings
from distrec.training.settings import CatalogSettings, CustomerSettings, TrainSettings, VectorSettings
from distrec.workflows.tracking import MlflowSettings
from distrec.workflows.tuning.settings import TuneSettings

T = TypeVar("T")


@dataclass(frozen=True)
class JobSettings:
    """What `run`, `prepare`, `train` and `nightly` otherwise take from the command line."""

    logs: str | tuple[str, ...] = setting((), "The log: a file, folder, glob or URI, or a list of those.")
    out: str | None = setting(None, "The run's folder or URI. `nightly` makes a dated run inside it.", min_length=1)
    train_every: int = setting(1, "`nightly` trains on one night in so many, and refreshes on the others.", ge=1)

    @property
    def log_list(self) -> list[str]:
        return [self.logs] if isinstance(self.logs, str) else list(self.logs)


SECTIONS: dict[str, type[Any]] = {
    "job": JobSettings,
    "log": LogSettings,
    "data": DataSettings,
    "catalog": CatalogSettings,
    "vectors": VectorSettings,
    "train": TrainSettings,
    "customers": CustomerSettings,
    "tune": TuneSettings,
    "evaluate": EvaluateSettings,
    "score": ScoreSettings,
    "serve": ServeSettings,
    "publish": PublishSettings,
    "lift": LiftSettings,
    "cluster": ClusterSettings,
    "mlflow": MlflowSettings,
}
MODEL_NAME, SPACE = "model.name", "tune.space"
DEFAULT_MODELS = {BASKETS: "atem-mix", HISTORIES: "mdn"}
_LONGEST_FILE, _DATE = 1_000_000, "{date}"


class ChosenModel(NamedTuple):
    name: str
    kind: type[Model]
    settings: Any


@dataclass(frozen=True)
class Config:
    """Only the pipeline holds this. Each stage is handed its own section."""

    job: JobSettings
    log: LogSettings
    data: DataSettings
    catalog: CatalogSettings
    vectors: VectorSettings
    train: TrainSettings
    customers: CustomerSettings
    tune: TuneSettings
    evaluate: EvaluateSettings
    score: ScoreSettings
    serve: ServeSettings
    publish: PublishSettings
    lift: LiftSettings
    cluster: ClusterSettings
    mlflow: MlflowSettings
    given: Mapping[str, Any]  # what the user set, by dotted key
    classes: UserModels = ()  # the user's own models that it names. One that is to be trained comes first.

    def __post_init__(self) -> None:
        for name in self.evaluate.baseline_names:
            if name not in BASELINES:
                remedy = f" Train it with --model {name}, and use `distrec compare`." if name in MODELS else ""
                raise InputError(
                    f"evaluate.baselines cannot hold {name}.{remedy or did_you_mean(name, BASELINES)} "
                    f"Choose from {', '.join(BASELINES)}."
                )

    @classmethod
    def read(
        cls,
        file: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        classes: Iterable[Any] = (),
        day: date | None = None,
    ) -> Self:
        """`classes` are further models of the user's, which the runs that a command opens may hold.

        `{date}` in a setting stands for `day`, or else for `data.until`, or else for today.
        """
        given = _with_one_space(
            (dotted(read_toml(file, "--config")) if file is not None else {}) | dotted(overrides or {})
        )
        until = str(given.get("data.until", _DATE)).replace(_DATE, str(datetime.now(UTC).date()))
        given = {key: _dated(value, str(day or until)) for key, value in given.items()}
        trained = [given[MODEL_NAME]] if is_users(given.get(MODEL_NAME)) else []
        own = tuple(map(user_model, [*trained, *classes]))
        return cls._checked(given | ({MODEL_NAME: own[0].name} if trained else {}), own)

    def changed(self, settings: Mapping[str, Any]) -> Self:
        return self._checked({**self.given, **settings}, self.classes)

    @classmethod
    def _checked(cls, given: Mapping[str, Any], classes: UserModels) -> Self:
        known, name = _known_keys(classes), given.get(MODEL_NAME)
        for key in given:
            if key not in known:
                raise InputError(f"Unknown setting {key}.{_suggestion(key, known)}")
        if MODEL_NAME in given and name not in list(MODELS) and not is_users(name):
            raise InputError(
                f"Unknown model {name}.{did_you_mean(str(name).lower(), MODELS)} Choose from {', '.join(MODELS)}, "
                "or name your own as package.module:Class."
            )
        sections = {section: _section(kind, section, given) for section, kind in SECTIONS.items()}
        return cls(**sections, given=given, classes=classes)

    def log_like(self, stored: Mapping[str, Any]) -> LogSettings:
        """Queries, filters and names are read as a run's log was, unless this command says otherwise."""
        given = {name: value for name, value in asdict(self.log).items() if f"log.{name}" in self.given}
        return LogSettings(**{**stored, **given})

    def model(self, unit: str = BASKETS) -> ChosenModel:
        """`unit` is what the log offers, and decides the default."""
        name = self.given.get(MODEL_NAME, DEFAULT_MODELS[unit])
        kind = self.classes[0] if is_users(name) else MODELS[name]
        own = {MODEL_NAME, *_keys("model", kind.Settings)}
        sections = ("model.",) if kind.needs_vectors else ("model.", "vectors.")
        for key in self.given:
            if key.startswith(sections) and key not in own:
                raise InputError(f"{key} is not a setting of {name}. Remove it, or choose another --model.")
        return ChosenModel(name, kind, _section(kind.Settings, "model", self.given))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`section.key=value` pairs. A bare value stays text, to be read as its setting's type."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write it as section.key=value.")
        values[key.strip()] = text
        if text.startswith(('"', "'", "[", "{")):
            with suppress(tomllib.TOMLDecodeError):
                values[key.strip()] = tomllib.loads(f"value = {text}")["value"]
    return values


def read_toml(file: str, flag: str) -> dict[str, Any]:
    location = Location.parse(file)
    try:
        with io.TextIOWrapper(location.open(), encoding="utf-8-sig") as source:
            text = source.read(_LONGEST_FILE + 1)
    except OSError:
        raise InputError(f"Cannot read the {flag[2:]} file {location}. Check the path after {flag}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{location} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _LONGEST_FILE:
        raise InputError(f"{location} is longer than {_LONGEST_FILE:,} characters. Check the path after {flag}.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise InputError(f"{location} is not valid TOML: {error}. The line is {line[:200]!r}.") from None


def dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= (
            {f"{key}.{name}": inner for name, inner in value.items()}
            if isinstance(value, Mapping) and not key.startswith(SPACE)
            else {key: value}
        )
    return flat


def as_sections(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """As TOML has them, which cannot say None."""
    sections: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        if value is not None:
            sections.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = value
    return sections


def _dated(value: Any, day: str) -> Any:
    if isinstance(value, list):
        return [_dated(each, day) for each in value]
    return str(value).replace(_DATE, day) if isinstance(value, str | date) else value


def _with_one_space(given: dict[str, Any]) -> dict[str, Any]:
    """`--set tune.space.model.dim=[32,64]` adds to that table."""
    inner = {key.removeprefix(f"{SPACE}."): value for key, value in given.items() if key.startswith(f"{SPACE}.")}
    rest = {key: value for key, value in given.items() if not key.startswith(f"{SPACE}.")}
    return (
        rest | {SPACE: {**rest.get(SPACE, {}), **inner}} if inner and isinstance(rest.get(SPACE, {}), dict) else given
    )


def _keys(section: str, kind: type[Any]) -> list[str]:
    return [f"{section}.{field.name}" for field in fields(kind)]


def _known_keys(classes: UserModels) -> set[str]:
    kinds = [*SECTIONS.items(), *(("model", model.Settings) for model in (*MODELS.values(), *classes))]
    return {MODEL_NAME, *(key for section, kind in kinds for key in _keys(section, kind))}


def _suggestion(key: str, known: set[str]) -> str:
    """The right key is often in another section, so the name after the dot is matched first."""
    name = key.rpartition(".")[2].lower().replace("-", "_")
    elsewhere = [other for other in sorted(known) if other.partition(".")[2] == name]
    elsewhere.sort(key=lambda other: not other.startswith(("model.", "train.")))
    if elsewhere:
        return f" Did you mean {elsewhere[0]}?"
    return did_you_mean(key, known) or " docs/settings.md lists them all."


@lru_cache(64)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _section(kind: type[T], section: str, given: Mapping[str, Any]) -> T:
    values = {key.partition(".")[2]: given[key] for key in _keys(section, kind) if key in given}
    try:
        section_read = _adapter(cast(Any, kind)).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:  # a section's own check of its settings against each other
            raise first["ctx"]["error"] from None
        raise InputError(f"{section}.{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.") from None
    for name, value in values.items():
        if isinstance(value, bool) and not isinstance(getattr(section_read, name), bool):  # pydantic reads it as 1 or 0
            raise InputError(f"{section}.{name} cannot be {str(value).lower()}. Give a number.")
    return section_read
