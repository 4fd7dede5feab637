"""The body of a request with its limits, and the shapes of the answers."""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from distrec.data.query import ITEM_LIST_KINDS, LIST_KINDS, Kind
from distrec.recommend.eligible import MAX_K
from distrec.recommend.rules.settings import RULE_NAMES, RuleSettings
from distrec.runtime.errors import InputError, did_you_mean

MAX_BODY_BYTES = 1 << 20
MAX_IDS = 10_000
_EXAMPLE = '{"items": ["milk", "eggs"], "k": 10}'
_LONGEST_QUOTE = 40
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


class RequestBody(_RuleFields, BaseModel):  # type: ignore[misc, valid-type]
    model_config = ConfigDict(strict=True, extra="forbid")

    items: Ids = []  # oldest first
    user: str | int | None = None
    k: int | None = Field(default=None, ge=1, le=MAX_K)
    deny: Ids = []
    list: Kind | None = None
    store: str | int | None = None
    allow: Ids | None = Field(default=None, min_length=1)
    explain: bool = False

    @property
    def rules(self) -> str:
        """Those that it gives, as JSON."""
        return self.model_dump_json(include=set(RULE_NAMES), exclude_unset=True, exclude_none=True)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            parsed = cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            # A misspelt field is also a missing one, and the spelling is the cause.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            raise InputError(_explain(first["type"], first["loc"], first["msg"])) from None
        if parsed.user is None and "items" not in parsed.model_fields_set:
            raise InputError(_explain("missing", ("items",), ""))
        if parsed.list in LIST_KINDS and "user" not in parsed.model_fields_set:
            raise InputError(f"The list {parsed.list} is a customer's. Give a user, or null for a visitor.")
        if parsed.list in ITEM_LIST_KINDS and not parsed.items:
            raise InputError(f"The list {parsed.list} is an item's. Give it in items.")
        if "boost_strength" in parsed.model_fields_set and not parsed.boost:
            raise InputError("boost_strength is that of the request's own boost. Give boost too.")
        return parsed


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


class Answer(_FromModel):
    items: list[Entry]
    unknown: list[str | int]
    known_user: bool | None = None
    known_store: bool | None = None


class PublishedList(_FromModel):
    items: list[Entry]
    list: str | None


class ProductPage(_FromModel):
    together: list[Entry]
    similar: list[Entry] | None = Field(description="Null for a model with no item vectors")


class Refusal(BaseModel):
    error: str


def _explain(kind: str, place: tuple[str | int, ...], detail: str) -> str:
    if not place:
        return f"The body must be a JSON object in UTF-8, such as {_EXAMPLE}. {detail}."
    field = str(place[0])[:_LONGEST_QUOTE]
    if kind == "extra_forbidden":
        known = RequestBody.model_fields
        return f"Unknown field {field}.{did_you_mean(field.lower(), known)} The fields are {', '.join(known)}."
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
