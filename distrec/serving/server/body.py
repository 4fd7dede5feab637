"""The body of a request with its limits, and the shapes of the answers."""

from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from distrec.data.query import ITEM_LIST_KINDS, LIST_KINDS, Kind
from distrec.data.recent.events import Given
from distrec.recommend.eligible import MAX_K
from distrec.recommend.rules.settings import RULE_NAMES, RuleSettings
from distrec.runtime.errors import InputError, did_you_mean

MAX_BODY_BYTES = 1 << 20
MAX_IDS = 10_000
_EXAMPLE = '{"items": ["milk", "eggs"], "k": 10}'
_LONGEST_QUOTE, _EXTRA = 40, "extra_forbidden"
_EXPECTED = {
    "user": "text or an integer",
    "store": "text or an integer",
    "list": "new, next, again, together or similar",
    "explain": "true or false",
}

Ids = Annotated[list[str | int], Field(max_length=MAX_IDS, fail_fast=True)]
_rules: dict[str, Any] = {
    each.name: (cast(Any, each.type) | None, Field(None, **each.metadata)) for each in fields(RuleSettings)
}
_RuleFields = create_model("RuleFields", **_rules)


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    example: ClassVar[str]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            parsed = cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            # A misspelt field is also a missing one, and the spelling is the cause.
            first = min(error.errors(), key=lambda found: found["type"] != _EXTRA)
            raise InputError(cls._explain(first["type"], first["loc"], first["msg"])) from None
        parsed._check()
        return parsed

    def _check(self) -> None:
        pass

    @classmethod
    def _explain(cls, kind: str, place: tuple[str | int, ...], detail: str) -> str:
        if not place:
            return f"The body must be a JSON object in UTF-8, such as {cls.example}. {detail}."
        if kind == _EXTRA:
            return _unknown_field(str(place[0]), cls)
        return _explain(str(place[0]), kind, place, detail)


class _Question(_Body, _RuleFields):  # type: ignore[misc, valid-type]
    user: str | int | None = None
    store: str | int | None = None

    @property
    def rules(self) -> str:
        """Those that it gives, as JSON."""
        return self.model_dump_json(include=set(RULE_NAMES), exclude_unset=True, exclude_none=True)

    def _check(self) -> None:
        if "boost_strength" in self.model_fields_set and not self.boost:
            raise InputError("boost_strength is that of the request's own boost. Give boost too.")


class RequestBody(_Question):
    example = _EXAMPLE

    items: Ids = []  # oldest first
    k: int | None = Field(default=None, ge=1, le=MAX_K)
    deny: Ids = []
    list: Kind | None = None
    allow: Ids | None = Field(default=None, min_length=1)
    explain: bool = False

    def _check(self) -> None:
        if self.user is None and "items" not in self.model_fields_set:
            raise InputError(self._explain("missing", ("items",), ""))
        if self.list in LIST_KINDS and "user" not in self.model_fields_set:
            raise InputError(f"The list {self.list} is a customer's. Give a user, or null for a visitor.")
        if self.list in ITEM_LIST_KINDS and not self.items:
            raise InputError(f"The list {self.list} is an item's. Give it in items.")
        super()._check()


class RerankBody(_Question):
    example = '{"items": ["tea", "jam"], "user": 1042, "cart": ["milk"]}'

    items: Ids
    cart: Ids = []  # oldest first


Question = RequestBody | RerankBody


class EventFields(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    user: str | int = Field(description="text or an integer")
    item: str | int = Field(description="text or an integer")
    time: str | int | float | None = Field(None, description="text such as 2025-03-31T09:30:00Z, or a number")
    basket: str | int | None = Field(None, description="text or an integer")
    quantity: float | None = Field(None, description="a number, which is negative for a return")
    event: str | int | None = Field(None, description="a word such as purchase, return or view")


class EventsBody(_Body):
    example = '{"events": [{"user": 1042, "item": "milk"}]}'

    events: list[EventFields] = Field(max_length=MAX_IDS, fail_fast=True)

    @property
    def given(self) -> list[Given]:
        return [Given(**vars(each)) for each in self.events]

    @classmethod
    def _explain(cls, kind: str, place: tuple[str | int, ...], detail: str) -> str:
        match place:
            case ("events", position, str(field), *_) if kind == _EXTRA:
                return f"events[{position}]: {_unknown_field(field, EventFields)}"
            case ("events", position, str(field), *_):
                return f"events[{position}]: The {field} must be {EventFields.model_fields[field].description}."
            case ("events", position):
                return f"events[{position}] must be an object with a user and an item."
            case ("events",):
                return f"events must be a list of at most {MAX_IDS:,}, as in {cls.example}."
        return super()._explain(kind, place, detail)


class Entry(BaseModel):
    rank: int
    item: str | int
    score: float
    source: Literal["model", "popular"]
    because: list[str | int] | None = Field(None, description="With `explain`: the query's items that weighed most")
    reason: str | None = Field(None, description="With `explain`, for a known user")


class _FromModel(BaseModel):
    run: str
    model: str
    request_id: str
    arm: str | None = Field(None, description="In an experiment. Null for a visitor")


class Answer(_FromModel):
    items: list[Entry]
    unknown: list[str | int]
    known_user: bool | None = None
    known_store: bool | None = None


class RerankedEntry(BaseModel):
    rank: int
    item: str | int
    score: float | None = Field(description="Null for an unknown item")


class RerankedPage(_FromModel):
    items: list[RerankedEntry]
    unknown: list[str | int]
    removed: list[str | int] = Field(description="By the rules")
    known_user: bool | None = None


class Receipt(BaseModel):
    accepted: int
    skipped: int = Field(description="Guests' events, and those of types that the model does not read")


class PublishedList(_FromModel):
    items: list[Entry]
    list: str | None


class ProductPage(_FromModel):
    together: list[Entry]
    similar: list[Entry] | None = Field(description="Null for a model with no item vectors")


class Refusal(BaseModel):
    error: str


def _unknown_field(name: str, model: type[BaseModel]) -> str:
    name, known = name[:_LONGEST_QUOTE], model.model_fields
    return f"Unknown field {name}.{did_you_mean(name.lower(), known)} The fields are {', '.join(known)}."


def _explain(field: str, kind: str, place: tuple[str | int, ...], detail: str) -> str:
    if field == "k":
        return f"k must be a whole number from 1 to {MAX_K:,}."
    if field in RULE_NAMES:
        return f"{field} cannot be that. {RequestBody.model_fields[field].description} {detail}."
    if field in _EXPECTED:
        return f"{field} must be {_EXPECTED[field]}."
    if kind == "too_short":
        return "allow is empty. List the items to allow, or leave it out to allow all."
    if kind == "too_long":
        return f"{field} holds more than {MAX_IDS:,} ids. Send fewer."
    if len(place) > 1:
        return f"{field}[{place[1]}] is not an item id, which is text or an integer."
    return f"{field} must be a list of item ids, as in {_EXAMPLE.replace('items', field)}."
