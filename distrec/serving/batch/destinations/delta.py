"""Lists as a Delta table, which one commit overwrites."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa

from distrec.data.reading.formats.lakehouse import DELTA_LOG
from distrec.data.schema import QUERY
from distrec.runtime.errors import InputError, import_extra
from distrec.runtime.location import Location
from distrec.serving.batch.destinations.base import VERSION, Destination

_NO_IDS_IN_THE_LOG = {"delta.dataSkippingStatsColumns": VERSION}  # from which none could be erased


class DeltaLists(Destination):
    def __init__(self, root: Location) -> None:
        self.name, self._root = str(root), root
        self._library = import_extra("deltalake", "delta", self.name)

    def check(self) -> None:
        with self._opened():
            pass

    def replace(self, parts: Iterator[pl.DataFrame]) -> None:
        with self._opened() as table:
            self._overwrite(table, next(parts), parts)
            if table is not None:
                table.vacuum(dry_run=False, full=True)  # of files older than the table's retention, a week by default

    def erase(self, queries: list[str]) -> int:
        """Earlier versions of the table go, since their files hold the lists too."""
        with self._opened() as table:
            if table is None:
                return 0
            rows = pl.scan_delta(table, version=table.version())
            is_theirs = pl.col(QUERY).cast(pl.String).is_in(queries)
            if found := rows.filter(is_theirs).select(pl.n_unique(QUERY)).collect().item():
                self._overwrite(table, rows.collect_schema().to_frame(), rows.remove(is_theirs).collect_batches())
            table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        return found

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """None where there is no table yet."""
        self._root.require_room_for_folder()
        table, names = None, [info.base_name for info in self._root.children()]
        try:
            if DELTA_LOG in names and self._library.DeltaTable.is_deltatable(self.name, self._root.storage_options):
                table = self._library.DeltaTable(self.name, storage_options=self._root.storage_options)
                self.require_lists([field.name for field in table.schema().fields])
            elif any(name != DELTA_LOG and not name.startswith("part-") for name in names):  # as a kill leaves them
                raise self.not_ours()
            yield table
        except self._library.exceptions.DeltaError as error:
            raise InputError(f"Cannot write to {self.name}: {str(error).splitlines()[0]}") from None

    def _overwrite(self, table: Any, first: pl.DataFrame, rest: Iterator[pl.DataFrame]) -> None:
        tables = (_signed(part).to_arrow() for part in chain([first], rest))
        batches = (batch for each in tables for batch in each.to_batches())
        self._library.write_deltalake(
            self.name if table is None else table,
            pa.RecordBatchReader.from_batches(_signed(first).to_arrow().schema, batches),
            mode="overwrite",
            schema_mode="overwrite",
            configuration=_NO_IDS_IN_THE_LOG,
            storage_options=self._root.storage_options,
        )


def _signed(rows: pl.DataFrame) -> pl.DataFrame:
    """Delta has no unsigned integers."""
    return rows.cast({pl.UInt64: pl.String}).cast({pl.selectors.unsigned_integer(): pl.Int64})
