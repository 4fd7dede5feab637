"""Lists as one Redis hash, from each query to its list as JSON. A new hash is filled beside it, and renamed."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from distrec.data.schema import QUERY
from distrec.runtime.databases import Database
from distrec.runtime.errors import InputError
from distrec.serving.batch.destinations.base import DATE, VERSION, Destination
from distrec.serving.batch.export import row_a_query

DEFAULT_KEY = "distrec:lists"
_LISTS_AT_ONCE = 500  # other clients wait for each command


class RedisLists(Destination):
    def __init__(self, database: Database) -> None:
        self.name, self._database, self._key = database.name, database, database.table or DEFAULT_KEY
        self._drafts = f"{self._key}:drafts"  # a set of the hashes that are being filled, or that a kill has left

    def check(self) -> None:
        with self._database.connect(writing=True) as client:
            self._require_ours(client)

    def replace(self, parts: Iterator[pl.DataFrame]) -> None:
        draft, count = f"{self._key}:draft:{secrets.token_hex(8)}", 0
        with self._database.connect(writing=True) as client:
            self._require_ours(client)
            self._remove_drafts(client)
            try:
                for batch in (each for part in parts for each in _as_json(part).iter_slices(_LISTS_AT_ONCE)):
                    client.pipeline().sadd(self._drafts, draft).hset(draft, mapping=dict(batch.iter_rows())).execute()
                    count += len(batch)
                with client.pipeline() as switch:
                    switch.watch(draft)
                    if switch.hlen(draft) != count:
                        raise InputError(f"{self.name} lost lists to another job or to a lack of memory. Try again.")
                    switch.multi()  # RENAME alone would keep readers waiting while it frees the old hash
                    switch.unlink(self._key).rename(draft, self._key).srem(self._drafts, draft).execute()
            except BaseException:
                with suppress(Exception):  # the first failure says more
                    client.pipeline().unlink(draft).srem(self._drafts, draft).execute()
                raise

    def erase(self, queries: list[str]) -> int:
        with self._database.connect(writing=True) as client:
            self._require_ours(client)
            self._remove_drafts(client)
            return client.hdel(self._key, *queries)

    def _require_ours(self, client: Any) -> None:
        if (kind := client.type(self._key)) == b"none":
            return
        if kind != b"hash" or not client.hrandfield(self._key, 1, True)[-1].startswith(f'{{"{VERSION}":'.encode()):
            raise self.not_ours()

    def _remove_drafts(self, client: Any) -> None:
        if drafts := client.smembers(self._drafts):
            client.pipeline().unlink(*drafts).srem(self._drafts, *drafts).execute()


def _as_json(part: pl.DataFrame) -> pl.DataFrame:
    lists = row_a_query(part, VERSION, DATE)
    return lists.select(pl.col(QUERY).cast(pl.String), pl.struct(pl.exclude(QUERY)).struct.json_encode().alias("json"))
