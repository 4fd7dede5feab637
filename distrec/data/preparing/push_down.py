"""Opening a log for its days alone: up to `data.until` and, in a warehouse, from the window's start."""

from datetime import date, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from distrec.data.preparing.settings import DataSettings
from distrec.data.preparing.window import Window
from distrec.data.reading.columns import LogSettings, column_like_logs, find_column
from distrec.data.reading.formats.warehouse import DAY, ROWS, Days, Warehouse
from distrec.data.reading.log import Log, Source
from distrec.data.schema import TIME


def open_days(given: Any, log: LogSettings, data: DataSettings, scratch: Path) -> Log:
    """Paths or a frame."""
    source = Source.of_log(given, log, scratch)
    push_down(source, log, data)
    return Log.of_events(source, log, data.filter_roles).until(data.last_day)


def push_down(source: Source, log: LogSettings, data: DataSettings) -> None:
    """A day to spare at each end leaves baskets whole, and allows for times that are text with an offset."""
    start, stop = None, data.last_day and data.last_day + timedelta(days=2)
    timed, counts = list[tuple[Warehouse, str]](), list[pl.DataFrame]()
    for table in source.tables if stop or data.window_days else ():
        if isinstance(table, Warehouse) and (header := _time_column(table, log)):
            if data.window_days or table.dtype_of(header) == pl.String:
                if (by_day := _by_day(table, header)) is None:
                    continue
                counts.append(by_day)
            timed.append((table, header))
    knows_all_days = len(timed) == len(source.tables)
    if data.window_days and knows_all_days and (start := _first_day(pl.concat(counts), data)):
        source.notes.append(f"No row before {start} was fetched (data.window_days).")
    for table, header in timed if start or stop else ():
        table.days = Days(header, start, stop)


def _time_column(table: Warehouse, log: LogSettings) -> str | None:
    """If a warehouse can compare its values with a date."""
    header = find_column(table, log.time_col) if log.time_col else column_like_logs(table, TIME, log)
    kinds = (pl.Date, pl.Datetime, *[pl.String] * (log.time_format is None))
    return header if header and table.is_column(header) and table.dtype_of(header) in kinds else None


def _by_day(table: Warehouse, header: str) -> pl.DataFrame | None:
    """None unless every time begins as ISO's do."""
    counts = table.rows_by_day(header).drop_nulls()
    days = counts[DAY].str.to_date("%Y-%m-%d", strict=False)
    is_iso = days.cast(pl.String).equals(counts[DAY])
    return counts.select(days, pl.col(ROWS).cast(pl.Int64)) if is_iso else None


def _first_day(counts: pl.DataFrame, data: DataSettings) -> date | None:
    counts = counts.filter(pl.col(DAY) <= (data.last_day or date.max)).group_by(DAY).sum().sort(DAY)
    if counts.is_empty():
        return None
    days = counts[DAY].cast(pl.Int64).to_numpy()
    window = Window(days, counts[ROWS].to_numpy(), days).without_strays(data.max_gap_days)
    return counts[DAY][int(window.full[-1])] - timedelta(days=data.window_days or 0)
