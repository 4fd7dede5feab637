"""Which lists to make."""

import re
from dataclasses import dataclass
from typing import Literal

from distrec.data.query import Kind, list_kind
from distrec.recommend.eligible import MAX_K
from distrec.recommend.penalties import MAX_NOVELTY
from distrec.recommend.rules.rules import MAX_STRENGTH
from distrec.runtime.errors import InputError
from distrec.runtime.settings import setting


@dataclass(frozen=True)
class ScoreSettings:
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
        None, "A table of users, with a column such as `store` that binds their lists.", min_length=1
    )
    where: str | None = setting(None, "A condition in SQL on the catalog's columns, as in `price < 100`.", min_length=1)
    max_per: str | tuple[str, ...] = setting(
        (), "The most items of a list that share a value, as in `brand=2,aisle=5`."
    )
    boost: str | None = setting(None, "A column of the catalog whose high values are favoured.", min_length=1)
    boost_strength: float = setting(
        1.0, "What the highest value adds to an item's log odds.", ge=-MAX_STRENGTH, le=MAX_STRENGTH
    )
    new_slots: int = setting(0, "Places in each list that are reserved for items with no events.", ge=0)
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
        _ = self.kind, self.caps
        if self.new_slots > self.k:
            raise InputError(f"--new-slots {self.new_slots} is more than the {self.k} places of a list. Lower it.")

    @property
    def caps(self) -> dict[str, int]:
        given = self.max_per if isinstance(self.max_per, str) else ",".join(self.max_per)
        pairs = [re.fullmatch(r"\s*(.+?)\s*=\s*([1-9][0-9]{0,8})\s*", each) for each in given.split(",") if given]
        if not all(pairs):
            raise InputError(f"--max-per cannot be {given!r}. Write it as COLUMN=N, such as brand=2.")
        return {pair[1]: int(pair[2]) for pair in pairs if pair}

    @property
    def kind(self) -> Kind | None:
        return list_kind(self.list, self.keep_seen)
