"""Customers' histories with their recent events, as if the log had held those."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from distrec.data.preparing.purchase_rules import UNITS
from distrec.data.preparing.returns import without_returned
from distrec.data.purchases import SLICE, Purchases
from distrec.data.ragged import Ints, Ragged
from distrec.data.recent.events import Event, EventReader
from distrec.data.schema import BASKET, EVENT, IS_TARGET, ITEM, PRICE, QUANTITY, TIME, USABLE, USER
from distrec.data.vocabulary import UNKNOWN

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class RecentEvents:
    reader: EventReader
    of_users: Callable[[list[str]], Iterable[Event]]

    @classmethod
    def of(cls, reader: EventReader, events: Iterable[Event]) -> Self:
        by_user = defaultdict[str, dict[Any, Event]](dict)
        for event in events:
            by_user[event.user].setdefault(event.identity, event)
        return cls(reader, lambda users: [event for user in users for event in by_user.get(user, {}).values()])

    def added_to(self, histories: Purchases, rows: Ints, users: pl.Series) -> tuple[Purchases, Ints]:
        """To what `Customers.find` gives, in the codes of the reader's vocabulary. A new customer gets a row."""
        names = self.reader.users(users.to_list())
        row_of = {name: row for name, row in zip(names, rows.tolist(), strict=True) if name is not None}
        events, count, new = list(self.of_users(list(row_of))), len(histories), []
        for event, code in self._readable(events):
            if not self._is_logged(event, code, histories, row_of[event.user]):
                if row_of[event.user] == UNKNOWN:
                    row_of[event.user], count = count, count + 1
                new.append((row_of[event.user], code, event))
        if not new:
            return histories, rows
        rows = np.array([row if name is None else row_of[name] for name, row in zip(names, rows, strict=True)])
        return self._joined(histories, self._columns(new, int(histories[BASKET].max(initial=0)) + 1), count), rows

    def absorbed(self, events: list[Event]) -> set[Event]:
        """Those that the log holds, and those that an export has since gone well past, and so never will hold."""
        reader, timeline, users = self.reader, self.reader.timeline, list({event.user for event in events})
        histories, rows = reader.customers.find(pl.Series(users, dtype=pl.String))
        histories, row_of = histories.recoded(self._codes()), dict(zip(users, rows.tolist(), strict=True))
        logged = {e for e, code in self._readable(events) if self._is_logged(e, code, histories, row_of[e.user])}
        # A day covers any time zone, and an export that was made before its last day ended.
        passed = timeline.end - (timeline.day or 1)
        return logged | {e for e in events if e.after < reader.position and self._time(e) <= passed}

    def _codes(self) -> Ints:
        return self.reader.vocabulary.codes_of(self.reader.customers.vocabulary)

    def _readable(self, events: list[Event]) -> Iterator[tuple[Event, int]]:
        """With their items' codes. Another version may have taken them in."""
        if events:
            types = (None, *(self.reader.types.names if self.reader.types else ()))
            codes = self.reader.vocabulary.encode_exactly(pl.Series([event.item for event in events], dtype=pl.String))
            yield from (
                (e, code) for e, code in zip(events, codes.tolist(), strict=True) if code != UNKNOWN and e.type in types
            )

    def _time(self, event: Event) -> int:
        timeline = self.reader.timeline
        if event.time is not None and timeline.has_clock:
            return event.time
        return event.arrival if timeline.day else timeline.end

    def _is_logged(self, event: Event, code: int, histories: Purchases, row: int) -> bool:
        """A till's clock and a warehouse's differ, so times need only lie within a day."""
        reader, timeline, time = self.reader, self.reader.timeline, self._time(event)
        day = timeline.day or 1
        is_covered = timeline.has_clock and time < timeline.end + (1 if timeline.end % day else day)
        is_covered &= event.time is not None or bool(timeline.day)
        came_earlier = event.time is None and event.after < reader.position  # than this export
        if not (0 <= row < len(histories) and (is_covered or came_earlier)):
            return False
        own = histories.items[row : row + 1]
        times, is_usable, is_alike = own.columns[TIME], own.columns[USABLE], own.values == code
        if event.is_return:
            is_alike &= ~is_usable
        elif reader.types:
            is_alike &= ~is_usable | (own.columns[EVENT] == 1 + reader.types.names.index(event.type or reader.purchase))
        is_near = is_covered & (times > time - day) & (times < time + day)
        return bool((is_alike & (is_near | came_earlier & ((times >= event.after) | (not timeline.has_clock)))).any())

    def _columns(self, new: list[tuple[int, int, Event]], first_basket: int) -> Columns:
        """Events with no basket id make one if they share a time, or came together with none."""
        reader, lines, baskets = self.reader, dict[Any, Any](), dict[Any, list[int]]()
        for row, code, event in sorted(new, key=lambda each: (each[2].arrival, each[2].place)):
            key, time = (row, event.basket or (event.time, event.time is None and event.arrival)), self._time(event)
            basket = baskets.setdefault(key, [first_basket + len(baskets), time])
            basket[1] = max(basket[1], time)
            lines.setdefault((key, code, event.type, event.is_return), (row, code, event, basket))
        rows, codes, events, of_baskets = zip(*lines.values(), strict=True)
        numbers, times = np.array(of_baskets).T
        quantities = np.array([event.quantity for event in events], dtype=np.float32)
        units = np.nan_to_num(quantities, nan=1)
        columns = {USER: np.array(rows), ITEM: np.array(codes), TIME: times, BASKET: numbers, QUANTITY: quantities}
        columns |= {USABLE: units > 0, PRICE: np.full(len(rows), np.nan), SLICE: np.full(len(rows), -1), UNITS: units}
        if reader.types:
            columns |= reader.types.columns(pl.Series([event.type or reader.purchase for event in events]))
        return columns

    def _joined(self, histories: Purchases, new: Columns, customers: int) -> Purchases:
        items, kept = histories.items, self.reader.customers.dtypes
        units = np.nan_to_num(items.columns.get(QUANTITY, 1), nan=1) * histories[USABLE]
        old = {**items.columns, USER: items.rows, ITEM: items.values, UNITS: units}
        dtypes: dict[str, Any] = {**kept, USER: np.int64, ITEM: np.int64, UNITS: np.float32}
        both = {
            name: np.concatenate([old.get(name, new[name][:0]), new[name]], dtype=dtype, casting="unsafe")
            for name, dtype in dtypes.items()
        }
        order = np.lexsort((both[BASKET], both[TIME], both[USER]))
        both = {name: values[order] for name, values in both.items()}
        if (new[UNITS] < 0).any():
            both[UNITS] *= (both[UNITS] < 0) | both.get(IS_TARGET, True)  # a view cannot be returned
            roles = [name for name in (USER, ITEM, BASKET, UNITS, QUANTITY, USABLE) if name in both]
            settled = without_returned(pl.DataFrame({name: both[name] for name in roles}), USER)
            both |= {name: settled[name].to_numpy(writable=True) for name in (USABLE, QUANTITY) if name in both}
        lengths = np.bincount(both[USER], minlength=customers)
        joined = Purchases(Ragged.from_lengths(both[ITEM], lengths).with_columns({name: both[name] for name in kept}))
        return joined if self.reader.timeline.has_clock else joined.counted_back()
