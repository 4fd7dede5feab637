"""A run's catalog: the user's table of items, and the features that were made of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl
import pyarrow as pa

from distrec.data.reading.catalog import Kind
from distrec.data.schema import ITEM
from distrec.features.content.content import Content
from distrec.runtime.artifacts import Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.run_layout import CATALOG
from distrec.runtime.tensor_files import load_tensors

KIND, TABLE, CONTENT = "catalog", "items.parquet", "content.safetensors"


@dataclass(frozen=True)
class Catalog:
    """Its rows are the log's items, in the order of their codes, and then the items with no events."""

    manifest: Manifest

    @classmethod
    def beside(cls, bundle: Manifest) -> Self | None:
        if not (wanted := bundle["catalog"]):
            return None
        found = Manifest.find(bundle.folder.parent / CATALOG, KIND)
        if found is None or found.fingerprint != wanted:
            raise InputError(f"{bundle.folder.parent} has lost its model's catalog. Restore it, or train again.")
        return cls(found)

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.manifest["kinds"]

    def table(self, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.read_parquet(self.file.to_pybytes(), columns=columns)

    @cached_property
    def file(self) -> pa.Buffer:
        """Mapped, so that it outlasts a run that is removed."""
        with self.manifest.file(TABLE).open() as source:
            return source.read_buffer()

    @cached_property
    def ids(self) -> pl.Series:
        return self.table([ITEM])[ITEM]

    def content(self) -> Content | None:
        """None where no column is a feature."""
        if not self.manifest["features"]:
            return None
        with self.manifest.on_disk([CONTENT]) as folder:
            return Content.from_weights(load_tensors(folder / CONTENT), self.manifest["features"], self.table)
