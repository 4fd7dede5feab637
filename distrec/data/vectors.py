"""Item vectors as Parquet of `item, vector`: the format that users supply, and that a run exports."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from distrec.data.provenance import Provenance
from distrec.data.reading.columns import LogSettings, column_like_logs, find_column, missing_column
from distrec.data.reading.files import File, reading
from distrec.data.reading.formats.columnar import PARQUET, Parquet, frame_table
from distrec.data.reading.formats.table import Column, Table
from distrec.data.reading.formats.warehouse import Input
from distrec.data.reading.id_values import clean_ids, common_id_dtype
from distrec.data.reading.sources import find_files
from distrec.data.schema import ITEM, VECTOR
from distrec.data.vocabulary import Vocabulary
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL

MAX_DIM = 4096
_ROWS_NAMED = 5
_PLACE = "place"
_PROVENANCE = "distrec.provenance"


@dataclass(frozen=True)
class ItemVectors:
    ids: pl.Series
    matrix: NDArray[np.float32]  # [items, dim]

    @classmethod
    def read(cls, file: Location) -> Self:
        """A file that `write` made."""
        with file.open() as source:
            table = pl.read_parquet(source.read())
        return cls(table[ITEM], table[VECTOR].to_numpy(writable=True))

    def write(self, file: Location, provenance: Provenance | None = None) -> None:
        metadata = {_PROVENANCE: json.dumps(asdict(provenance))} if provenance else None
        with file.create() as sink:
            pl.DataFrame({ITEM: self.ids, VECTOR: self.matrix}).write_parquet(sink, metadata=metadata)

    @property
    def dim(self) -> int:
        return self.matrix.shape[1]

    def take(self, rows: NDArray[np.int64]) -> Self:
        return type(self)(self.ids.gather(rows), self.matrix[rows])

    def normalised(self) -> Self:
        lengths = np.sqrt(np.einsum("id,id->i", self.matrix, self.matrix, dtype=np.float64))[:, None]
        return type(self)(self.ids, np.divide(self.matrix, lengths, out=np.zeros_like(self.matrix), where=lengths > 0))

    def spelled_as(self, known: Vocabulary) -> Self:
        ids = known.respelled(self.ids)
        return self if ids.equals(self.ids.cast(pl.String)) else type(self)(ids, self.matrix)

    def with_ids_as(self, dtype: pl.DataType) -> Self:
        """Ids of the log's type where that loses nothing, and otherwise of a type that holds both."""
        cast = self.ids.cast(dtype, strict=False)
        exact = cast.cast(pl.String).equals(self.ids.cast(pl.String))
        return type(self)(cast if exact else self.ids.cast(common_id_dtype([dtype, self.ids.dtype])), self.matrix)


def write_vectors(
    artifact: Artifact, by_phase: dict[str, ItemVectors], warnings: Sequence[str] = (), **counts: int
) -> None:
    """Store the vectors that a run trains on. With none of its own, the evaluated model uses the final one's."""
    with artifact.writing() as draft:
        for phase, vectors in by_phase.items():
            vectors.write(draft.file(f"{phase}.parquet"))
        phases = {phase: f"{phase if phase in by_phase else FINAL}.parquet" for phase in (EVALUATED, FINAL)}
        draft.details.update(
            phases=phases, dim=by_phase[FINAL].dim, items=len(by_phase[FINAL].ids), warnings=warnings, **counts
        )


def read_vectors(manifest: Manifest, phase: str) -> ItemVectors:
    return ItemVectors.read(manifest.file(manifest["phases"][phase]))


@dataclass(frozen=True)
class SuppliedVectors:
    """A user's file, folder or glob of vectors."""

    files: list[Input]
    item_col: str | None  # the log's, which serves where no column is named item

    @classmethod
    def find(cls, source: str, item_col: str | None, scratch: Path) -> Self:
        return cls(find_files([source], "utf-8", scratch)[0], item_col)

    def fingerprint(self) -> str:
        return "".join(file.digest().hex() for file in self.files)

    def provenances(self) -> list[Provenance]:
        """Of the files that distrec exported. Call after `read`, which checks them."""
        notes = (pl.read_parquet_metadata(file.path).get(_PROVENANCE) for file in self.files if isinstance(file, File))
        return [Provenance(**json.loads(note)) for note in notes if note]

    def read(self) -> ItemVectors:
        """Checked, and scaled to unit length. A row whose vector is null stands for an item that has none."""
        return _checked([_parquet(file) for file in self.files], self.item_col).normalised()


def write_frame_of_vectors(frame: Any, item_col: str | None, file: Path) -> None:
    """Checked first, so that a message names the frame."""
    _checked([frame_table(frame)], item_col).write(Location.parse(file))


def _checked(tables: Sequence[Table], item_col: str | None) -> ItemVectors:
    parts = [_rows_of(table, item_col) for table in tables]
    id_type = common_id_dtype(part[ITEM].dtype for part in parts)
    rows = pl.concat(part.cast({ITEM: id_type}) for part in parts).drop_nulls(VECTOR)
    if rows.is_empty():
        raise InputError(f"{tables[0].name} holds no vectors. Give Parquet with a row for each item.")
    lengths = rows[VECTOR].list.len()
    dim = int(lengths.mode().max())  # type: ignore[arg-type]
    if not 1 <= dim <= MAX_DIM:
        raise InputError(f"The vectors in {tables[0].name} have {dim:,} numbers. Give 1 to {MAX_DIM:,}.")
    _refuse(rows, rows[ITEM].is_null(), "have no item id", "Fill the ids in")
    _refuse(rows, rows[ITEM].is_duplicated(), "share an item id", "Keep one vector for each item")
    _refuse(rows, lengths != dim, f"have a length other than the usual {dim}", "Make all vectors with one model")
    matrix = rows[VECTOR].list.to_array(dim).to_numpy()
    _refuse(rows, pl.Series(~np.isfinite(matrix).all(1)), "hold a NaN, null or infinite number", "Fix them")
    _refuse(rows, pl.Series((matrix != 0).sum(1) == 0), "are all zeros, and so have no direction", "Fix them")
    return ItemVectors(rows[ITEM], matrix)


def _parquet(file: Input) -> Table:
    if not isinstance(file, File):
        return file
    if not file.starts_with(PARQUET):
        raise InputError(f"{file.name} is not Parquet. Save the vectors as Parquet with columns item and vector.")
    with reading(file.name):
        return Parquet(file)


def _rows_of(table: Table, item_col: str | None) -> pl.DataFrame:
    id_header = column_like_logs(table, ITEM, LogSettings(item_col=item_col))
    if id_header is None or (vector_header := find_column(table, VECTOR)) is None:
        raise missing_column(table, VECTOR if id_header else ITEM, "A table of vectors needs columns item and vector.")
    dtype = table.dtype_of(vector_header)
    if not (isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric()):
        raise InputError(f"{table.name}'s vector column holds {dtype}. Save each vector as a list of numbers.")
    no_rows = pl.DataFrame(schema={id_header: table.dtype_of(id_header), vector_header: dtype})
    rows = pl.concat([no_rows, *table.chunks(no_rows.columns)])
    ids, vectors = clean_ids(rows[id_header], Column(table, id_header)), rows[vector_header].cast(pl.List(pl.Float32))
    place = pl.struct(file=pl.lit(table.name), row=pl.int_range(1, pl.len() + 1))
    return pl.DataFrame({ITEM: ids, VECTOR: vectors}).with_columns(place.alias(_PLACE))


def _refuse(rows: pl.DataFrame, faulty: pl.Series, fault: str, remedy: str) -> None:
    if faulty.any():
        named = rows.filter(faulty).head(_ROWS_NAMED).select(_PLACE, ITEM).unnest(_PLACE).rows()
        places = [
            f"row {row:,} (item {item!r})" + ("" if file == named[0][0] else f" of {file}") for file, row, item in named
        ]
        more = f" and {faulty.sum() - len(named):,} more" if faulty.sum() > len(named) else ""
        raise InputError(f"Some vectors in {named[0][0]} {fault}: {', '.join(places)}{more}. {remedy}, or remove them.")
