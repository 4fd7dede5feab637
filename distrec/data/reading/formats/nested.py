"""Columns of objects, whose fields are offered under dotted names such as `events.aid`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from distrec.data.reading.formats.table import Table, is_list

Path = tuple[str, ...]


class Nested(Table):
    """A field that lies within a list of objects is a column of lists."""

    def _set_schema(self, schema: Mapping[str, pl.DataType]) -> None:
        self._schema = dict(schema)
        self._paths: dict[str, Path] = {name: (name,) for name in schema}
        self._dtypes = dict(schema)
        for name, dtype in schema.items():
            for path, field_dtype in _fields(dtype):
                if path and (header := ".".join((name, *path))) not in self._paths:
                    self._paths[header], self._dtypes[header] = (name, *path), field_dtype
        self.own_headers = list(self._paths)

    def is_column(self, header: str) -> bool:
        """Rather than a field of one."""
        return header in self._schema

    def _dtype_of(self, header: str) -> pl.DataType:
        return self._dtypes[header]

    def _schema_for(self, headers: Sequence[str]) -> pl.Schema:
        """With only the columns and fields that these headers need."""
        return _pruned(pl.Struct(self._schema), [self._paths[header] for header in headers]).to_schema()

    def _select(self, frame: pl.LazyFrame, headers: Sequence[str]) -> pl.LazyFrame:
        paths = ((header, *self._paths[header]) for header in headers)
        return frame.select(
            _field(pl.selectors.by_name(name).as_expr(), self._schema[name], path).alias(header)
            for header, name, *path in paths
        )


def _fields(dtype: Any) -> Iterator[tuple[Path, pl.DataType]]:
    if is_list(dtype):
        yield from ((path, pl.List(inner)) for path, inner in _fields(dtype.inner))
    elif isinstance(dtype, pl.Struct):
        yield from (((field.name, *path), inner) for field in dtype.fields for path, inner in _fields(field.dtype))
    else:
        yield (), dtype


def _field(values: pl.Expr, dtype: Any, path: Sequence[str]) -> pl.Expr:
    if not path:
        return values
    if is_list(dtype):
        lists = values.arr.to_list() if isinstance(dtype, pl.Array) else values
        return lists.list.eval(_field(pl.element(), dtype.inner, path))
    return _field(values.struct.field(path[0]), dtype.to_schema()[path[0]], path[1:])


def _pruned(dtype: Any, paths: Sequence[Path]) -> Any:
    if () in paths:
        return dtype
    if is_list(dtype):
        return pl.List(_pruned(dtype.inner, paths))
    below = {field.name: [path[1:] for path in paths if path[0] == field.name] for field in dtype.fields}
    return pl.Struct({name: _pruned(inner, below[name]) for name, inner in dtype.to_schema().items() if below[name]})
