"""Which lists to make."""

from dataclasses import dataclass
from typing import Literal

from distrec.data.query import Kind, list_kind
from distrec.recommend.eligible import MAX_K
from distrec.recommend.penalties import MAX_NOVELTY
from distrec.recommend.rules.settings import RuleSettings, require_room
from distrec.runtime.settings import setting


@dataclass(frozen=True)
class ScoreSettings(RuleSettings):
    k: int = setting(20, f"Items in a list, which holds at most {MAX_K:,}.", ge=1)
    queries: str | None = setting(None, "A file with `query` and `item` columns.", min_length=1)
    per: Literal["user", "item"] | None = setting(None, "With no queries file. Unset: `user` where the log has users.")
    allow: str | None = setting(None, "A file of the only items that may be listed, for all or by a key.", min_length=1)
    deny: str | None = setting(None, "A file of items that are never listed.", min_length=1)
    keep_seen: bool = setting(False, "Let a list hold its query's own items.")
    list: Kind | None = setting(
        None,
        "A customer's `new` items, `next` basket, or items to buy `again`. Per item: `together` or `similar`.",
    )
    users: str | None = setting(
        None,
        "A table of customers' attributes, which `train` reads too. One such as `store` may bind rules.",
        min_length=1,
    )
    experiment: str | None = setting(None, "A TOML file of arms and their shares.", min_length=1)
    offers: str | None = setting(None, "A table of `item`, `start` and `end`, which `train` reads too.", min_length=1)
    on: str | None = setting(None, "The day whose offers the lists are for. Unset: the one after the log ends.")
    novelty: float = setting(
        0.0,
        "Trades accuracy for less popular items: a score loses this times the log of its item's count.",
        ge=0,
        le=MAX_NOVELTY,
    )
    index: Literal["auto", "exact", "ann"] = setting(
        "auto", "`exact`, `ann` for an approximate search, or `auto` to choose by size."
    )
    recall: float = setting(0.95, "The share of the exact lists that an approximate search must find.", gt=0, le=1)
    recent_items: int = setting(50, "How many of a user's latest items the model reads for a list per user.", ge=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.kind
        require_room(sum(places for places, _ in self.reservations), self.k)

    @property
    def kind(self) -> Kind | None:
        return list_kind(self.list, self.keep_seen)
