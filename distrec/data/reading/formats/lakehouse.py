"""Delta and Iceberg tables, through Polars' own readers, at the snapshot that was current when they were opened."""

import hashlib
import os
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import UTC, date, datetime, time
from typing import Any

import polars as pl

from distrec.data.reading.files import File, reading
from distrec.data.reading.formats.columnar import uuid_text
from distrec.data.reading.formats.warehouse import DAY, ROWS, Warehouse
from distrec.runtime.errors import InputError, import_extra
from distrec.runtime.location import Location

DELTA_LOG, ICEBERG_CATALOG = "_delta_log", "iceberg://"
ICEBERG_METADATA = re.compile(r"v?(\d*).*\.metadata\.json(\.gz)?")
_ICEBERG_OPTIONS = {
    "aws_access_key_id": "s3.access-key-id",
    "aws_secret_access_key": "s3.secret-access-key",
    "aws_session_token": "s3.session-token",
    "aws_region": "s3.region",
    "aws_endpoint_url": "s3.endpoint",
}


class Lakehouse(Warehouse):
    _frame: pl.LazyFrame  # Polars sends it to another node with its snapshot
    _record: File | None = None  # of the snapshot, which a node must see if the table is on a disk

    def digest(self) -> bytes:
        return hashlib.sha256(repr(self._identity()).encode()).digest()

    def rows_by_day(self, header: str) -> pl.DataFrame:
        times, dtype = pl.selectors.by_name(header).as_expr(), self.dtype_of(header)
        day = times.str.head(10) if dtype == pl.String else times.cast(pl.Datetime("us")).dt.date()
        with self.reading():
            counts = self._scan().group_by(day.alias(DAY)).len(ROWS).collect(engine="streaming")
        return counts.cast({DAY: pl.String})

    def reading(self) -> AbstractContextManager[None]:
        """Its libraries have no common class of error."""
        return reading(self.name, "Check the table, and your access to it.", [Exception])

    def _read(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        """Polars ends its stream in silence at a file that is shorter than the table says."""
        rows = 0
        for chunk in super()._read(headers):
            rows += len(chunk)
            yield chunk
        if rows != self._first_rows and rows != self._scan().select(pl.len()).collect(engine="streaming").item():
            raise InputError(f"Cannot read {self.name}: one of its files is damaged or cut short. Restore it.")

    def _scan(self) -> pl.LazyFrame:
        if self._record:
            self._record.require_in_reach()
        if not self.days:
            return self._frame
        header, start, stop = self.days
        times, dtype = pl.selectors.by_name(header).as_expr(), self.dtype_of(header)
        bounds = [times >= _like(start, dtype)] if start else []
        bounds += [times < _like(stop, dtype)] if stop else []
        return self._frame.filter(*(bound | times.is_null() for bound in bounds))

    @abstractmethod
    def _identity(self) -> tuple[Any, ...]: ...


class Delta(Lakehouse):
    kind = "a Delta table"

    def __init__(self, root: Location) -> None:
        self.name = str(root)
        deltalake = import_extra("deltalake", "delta", self.name)
        with self.reading():
            table = deltalake.DeltaTable(str(root), storage_options=root.storage_options)
            self._version, files = table.version(), pl.DataFrame(table.get_add_actions())
            self._frame = pl.scan_delta(table, version=self._version)
            self._set_schema(self._frame.collect_schema())
        self.size = int(files["size_bytes"].sum())
        self._files = hashlib.sha256(files["path"].sort().str.join().item().encode()).hexdigest()
        self._record = File(root / DELTA_LOG / f"{self._version:020}.json", "utf-8")

    @property
    def snapshot(self) -> str:
        return f"version {self._version}"

    def _identity(self) -> tuple[Any, ...]:
        return self._version, self._files  # a table that was made again counts its versions anew


class Iceberg(Lakehouse):
    kind = "an Iceberg table"

    def __init__(self, source: Location | str) -> None:
        """A table's folder, one of its metadata files, or `iceberg://CATALOG/NAMESPACE.TABLE`."""
        self.name = str(source)
        os.environ.setdefault("POLARS_ICEBERG_PLANNER", "pyiceberg")  # or each scan warns of a missing plugin
        catalogs, tables = (import_extra(f"pyiceberg.{each}", "iceberg", self.name) for each in ("catalog", "table"))
        with self.reading():
            if isinstance(source, str):
                catalog, _, name = source.removeprefix(ICEBERG_CATALOG).partition("/")
                table, options = catalogs.load_catalog(catalog or None).load_table(name.replace("/", ".")), {}
            else:
                given, file = source.storage_options, _current_metadata(source) if source.is_folder() else source
                options = {theirs: given[ours] for ours, theirs in _ICEBERG_OPTIONS.items() if ours in given}
                table, self._record = tables.StaticTable.from_metadata(str(file), options), File(file, "utf-8")
            frame = pl.scan_iceberg(table, storage_options=options or None)
            uuids = [each.name for each in table.schema().fields if str(each.field_type) == "uuid"]
            self._frame = frame.with_columns(uuid_text(pl.selectors.by_name(name).as_expr()) for name in uuids)
            self._set_schema(self._frame.collect_schema())
        current = table.current_snapshot()
        self.size = int(current.summary["total-files-size"] or 0) if current and current.summary else 0
        self._ids = table.metadata.current_snapshot_id, table.metadata.current_schema_id, str(table.metadata.table_uuid)

    @property
    def snapshot(self) -> str:
        return f"snapshot {self._ids[0]}"

    def _identity(self) -> tuple[Any, ...]:
        return self._ids


def _current_metadata(root: Location) -> Location:
    """Only a catalog knows for certain. Without one, it is the file with the highest number."""
    found = (ICEBERG_METADATA.fullmatch(info.base_name) for info in (root / "metadata").children())
    numbers = {match[0]: int(match[1] or 0) for match in found if match}
    latest, firsts = ([name for name in numbers if numbers[name] == each] for each in (max(numbers.values()), 0))
    if len(latest) > 1 or len(firsts) > 1:  # a commit has failed, or the table was dropped and made again
        raise InputError(
            f"{root} does not show which of its metadata files is current. "
            f"Name that file, or the table as {ICEBERG_CATALOG}CATALOG/NAMESPACE.TABLE."
        )
    return root / "metadata" / latest[0]


def _like(day: date, dtype: pl.DataType) -> pl.Expr:
    """In the column's own type, or Polars could not skip files by it."""
    if isinstance(dtype, pl.Datetime):
        return pl.lit(datetime.combine(day, time(), UTC if dtype.time_zone else None), dtype)
    return pl.lit(day.isoformat() if dtype == pl.String else day)
