"""A caller's frames and classes, as the files and settings that the stages take."""

import os
from pathlib import Path
from typing import Any

import polars as pl

from distrec.data.reading.formats.columnar import frame_table
from distrec.data.vectors import write_frame_of_vectors

Place = str | os.PathLike[str]


def classes_in(model: Any) -> list[Any]:
    return [] if model is None else list(model) if isinstance(model, list | tuple) else [model]


def vectors_file(vectors: Any, item_col: str | None, scratch: str) -> str:
    if isinstance(vectors, str | os.PathLike):
        return os.fspath(vectors)
    write_frame_of_vectors(vectors, item_col, file := Path(scratch, "vectors.parquet"))
    return str(file)


def table_file(given: Any, scratch: str, name: str = "items") -> str:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    table, file = frame_table(given), Path(scratch, f"{name}.parquet")
    pl.concat([*table.chunks(table.headers)] or [pl.DataFrame(schema=table.headers)]).write_parquet(file)
    return str(file)
