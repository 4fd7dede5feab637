"""Checks on all of a log's ids: placeholders, twins, unsplit lists, and order numbers that were used again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from distrec.data.preparing.executor import Executor
from distrec.data.preparing.hashing import HASH, run_begins, run_offsets
from distrec.data.preparing.spill import Partition
from distrec.data.ragged import Ints
from distrec.data.reading.columns import LogSettings
from distrec.data.reading.formats.table import shortened
from distrec.data.reading.id_repairs import IdRepairs
from distrec.data.reading.item_lists import refuse_unsplit_lists
from distrec.data.reading.orders import ORDER_SPAN
from distrec.data.reading.spellings import Spelling, loose, one_spelling
from distrec.data.schema import BASKET, COUNT, ITEM, TIME, USER
from distrec.data.vocabulary import Vocabulary

_NULLS = (
    r"null|none|nil|nan|<?na>?|#?n/a|\\n|undefined|unknown|missing|empty|\(?(?:not.?set|blank|null|none)\)?|[-?.#*]+"
)
_GUESTS = (
    r"(?:guest|gast|anon(?:ym(?:ous)?)?|walk.?in|cash|unknown|unregistered|unidentified|default|dummy|deleted|redacted)"
    r"(?:.?(?:user|customer|client|checkout|sales?|account))?(?:@.*)?|no.?(?:user|customer|id|card|member)|non.?member"
    r"|(?:no.?e?mail|no.?reply|none)@.*|0{8}-0{4}-0{4}-0{4}-0{12}"
)
PLACEHOLDER = {role: rf"(?i)^\s*(?:{_NULLS}{f'|{_GUESTS}' * (role == USER)})\s*$" for role in (USER, ITEM, BASKET)}
_FILLER = r"^\s*(?:0+|-1|-?9{3,}|\D*(?:0{3,}|9{5,}))(?:\.0+)?\s*$"  # a placeholder, or an id like any other
_USERS_SAMPLED = 100_000  # twins are sampled together, by what they have in common
_FEWEST = 20  # rows or ids: fewer show no pattern
_FEWEST_REUSED, _REUSED_SHARE = 5, 0.001


@dataclass
class BasketCounts:
    baskets: int = 0
    shared: int = 0  # by several users
    resumed: int = 0  # much later, and not plainly by the same user
    placeholders: list[Any] = field(default_factory=list)
    fillers: list[Any] = field(default_factory=list)  # such as 0, that many users share
    largest: list[tuple[int, str]] = field(default_factory=list)  # their rows and ids

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """Of rows in the order of their baskets and times."""
        ids, goes_on = rows[BASKET], pl.Series(~run_begins(rows[BASKET]))
        changes = rows[USER] != rows[USER].shift() if USER in rows else goes_on.clear(len(rows))
        resumed = 0
        if rows.schema.get(TIME) == pl.Datetime and (is_late := goes_on & (rows[TIME].diff() >= ORDER_SPAN)).any():
            # An order's lines share an instant, while a session's events trickle in.
            is_order = (goes_on & (rows[TIME] == rows[TIME].shift())).fill_null(False)
            resumed = ids.filter(is_late & changes.fill_null(is_order.shift(1) & is_order.shift(-1))).n_unique()
        shared, firsts = ids.filter(goes_on & changes).value_counts(name=COUNT), ids.filter(~goes_on)
        fillers = shared.filter(pl.col(BASKET).cast(pl.String).str.contains(_FILLER), pl.col(COUNT) >= _FEWEST_REUSED)
        words = firsts.filter(firsts.str.contains(PLACEHOLDER[BASKET])) if ids.dtype == pl.String else ids[:0]
        largest = _commonest(firsts, np.diff(run_offsets(ids)))
        return cls(len(firsts), len(shared), resumed, list(words), list(fillers[BASKET]), largest)

    def add(self, later: Self) -> None:
        for name, value in vars(later).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass
class IdChecks:
    """Each check adds to the `repairs`, after which the log must be read again."""

    settings: LogSettings
    repairs: IdRepairs = field(default_factory=IdRepairs)
    notes: dict[str, None] = field(default_factory=dict)
    maybe_guests: Any = None  # a user who is busier by far than any other
    most_rows: int = 0  # of any one user

    def check_users(self, parts: Sequence[Partition], executor: Executor) -> None:
        if not parts:
            return
        counts, samples, tables = zip(*executor.map(partial(_users, _USERS_SAMPLED // len(parts)), parts), strict=True)
        if self._respell(USER, sampled := pl.concat(samples)):
            return
        notable = pl.concat(tables).with_columns(text=pl.col(USER).cast(pl.String)).sort(COUNT, USER, descending=True)
        self.most_rows = notable[COUNT][0]
        is_plain, is_filler = (notable["text"].str.contains(each) for each in (PLACEHOLDER[USER], _FILLER))
        if sampled.dtype == pl.String and sampled.str.contains("^-?[0-9]+$").sum() > 0.9 * len(sampled):
            is_filler |= ~notable["text"].str.contains("[0-9]")  # a word among numbers
        others, fillers = notable.filter(~is_plain & ~is_filler), notable.filter(is_filler).rows()
        guests = {user for user, rows, text in fillers if _stands_out(text, rows, others, sum(counts))}
        self._leave_out(USER, sorted(guests | set(notable[USER].filter(is_plain))))
        self.maybe_guests = None
        stands_out = len(others) >= _FEWEST and others[COUNT][0] > max(5 * others[COUNT][1], _FEWEST)
        if stands_out and others["text"][0].strip() not in self.settings.real_values:
            self.maybe_guests = others[USER][0]

    @property
    def warnings(self) -> list[str]:
        if self.maybe_guests is None:
            return []
        return [
            f"Warning: the user {shortened(str(self.maybe_guests))!r} has over five times the rows of any other, and "
            "may stand for guests, so it gets no list of its own. If it is one customer, name it in log.real_ids."
        ]

    def check_items(self, ids: pl.Series) -> None:
        if ids.dtype != pl.String or self._respell(ITEM, ids):
            return
        if not self.settings.item_separator:
            refuse_unsplit_lists(ids)
        if ids.str.contains("[0-9]").sum() > 0.9 * len(ids):  # among names, `None` may be one
            self._leave_out(ITEM, ids.filter(ids.str.contains(PLACEHOLDER[ITEM])).sort().to_list())

    def check_baskets(self, counts: BasketCounts) -> None:
        many, parts = max(_FEWEST_REUSED, _REUSED_SHARE * counts.baskets), self.repairs.basket_parts
        fillers = counts.fillers if counts.shared < many else []  # else 0 may be each customer's first order
        if self._leave_out(BASKET, sorted(counts.placeholders + fillers)):
            return
        for role, name, found in ((TIME, "day", counts.resumed), (USER, "user", counts.shared)):
            if found >= many and role not in parts and not self.settings.exact_ids:
                self.repairs = replace(self.repairs, basket_parts=[*parts, role])
                self.notes[f"{found:,} baskets have the id of an earlier one, and are told apart by their {name}."] = (
                    None
                )
                return

    def _respell(self, role: str, ids: pl.Series) -> bool:
        if ids.dtype != pl.String or self.settings.exact_ids or role in self.repairs.spellings:
            return False
        spelling, notes = one_spelling(ids, role)
        self.notes |= dict.fromkeys(notes)
        if spelling != Spelling():
            self.repairs = replace(self.repairs, spellings=self.repairs.spellings | {role: spelling})
        return spelling != Spelling()

    def _leave_out(self, role: str, ids: list[Any]) -> bool:
        known = self.repairs.placeholders.get(role, [])
        if ids := [id_ for id_ in ids if str(id_).strip() not in self.settings.real_values]:
            self.repairs = replace(self.repairs, placeholders=self.repairs.placeholders | {role: [*known, *ids]})
            listed = ", ".join(repr(shortened(str(id_))) for id_ in ids[:5])
            self.notes[
                f"Rows whose {role} is {listed} have no {role}. If that is a real id, name it in log.real_ids."
            ] = None
        return bool(ids)


def far_too_common(items: Vocabulary, baskets: BasketCounts) -> Iterator[str]:
    """Such an id may be a placeholder of the shop's own."""
    for role, count, found in (
        (ITEM, len(items), _commonest(items.ids, items.counts)),
        (BASKET, baskets.baskets, sorted(baskets.largest, reverse=True)),
    ):
        if count >= _FEWEST and found[0][0] > max(5 * found[1][0], _FEWEST):
            yield (
                f"Warning: the {role} {shortened(found[0][1])!r} has {found[0][0]:,} rows, and no other has over "
                f"{found[1][0]:,}. If it stands for no {role}, name it in log.missing."
            )


def _commonest(ids: pl.Series, counts: Ints) -> list[tuple[int, str]]:
    top = pl.DataFrame({COUNT: counts, "id": ids}).top_k(2, by=[COUNT, "id"])
    return sorted(top.cast({"id": pl.String}).rows(), reverse=True)


def _users(sampled: int, part: Partition) -> tuple[int, pl.Series, pl.DataFrame]:
    """Their number, a sample that keeps twins together, and the rows of the busiest and of likely placeholders."""
    rows = part.read([USER, HASH])
    runs = run_offsets(rows[HASH])  # an order's rows lie together, and numbers compare faster than text
    counts = pl.DataFrame({USER: rows[USER].gather(runs[:-1]), COUNT: np.diff(runs)}).group_by(USER).sum()
    users, busiest = counts[USER], counts.top_k(_FEWEST + 5, by=[COUNT, USER])
    if users.dtype != pl.String:
        near_zero = counts.filter(users.cast(pl.Int64, strict=False).is_between(-2, 2))
        return len(counts), users.clear(), pl.concat([busiest, near_zero]).unique()
    suspects = counts.filter(users.str.contains(rf"{PLACEHOLDER[USER]}|^\D*0*[12]$"))
    if len(users) > sampled:
        is_float = users.str.ends_with(".0")  # as all of one small file's may be
        hashes = loose(users).hash()
        users = users.filter((hashes <= hashes.bottom_k(sampled + 1).max()) | (is_float & (is_float.cum_sum() <= 9)))
    return len(counts), users, pl.concat([busiest, suspects]).unique()


def _stands_out(text: str, rows: int, others: pl.DataFrame, users: int) -> bool:
    """Whether an id such as 0 is a placeholder. Where ids count on from it, it must be busier by far to be one."""
    numbers = others["text"].str.extract(r"^\D*?((?:^-)?[0-9]+)$").cast(pl.Float64, strict=False)
    if text.strip().removesuffix(".0") == "-1":
        return len(others) > 0 and not (numbers < 0).any()
    if len(others) < _FEWEST_REUSED or rows < _FEWEST:
        return False
    if (digits := re.search("[0-9]+", text)) and ((numbers - float(digits[0])).abs() <= 2).any():
        return rows > 2 * others[COUNT][0]
    return rows > 1.25 * others[COUNT][min(users // 500, _FEWEST - 1, len(others) - 1)]  # a few firms may buy more
