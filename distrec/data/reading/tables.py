"""From a file to its tables. The content shows the format, whatever the name."""

import re
from collections.abc import Collection

from distrec.data.reading.files import File, reading
from distrec.data.reading.formats.columnar import PARQUET, Parquet
from distrec.data.reading.formats.delimited import Delimited
from distrec.data.reading.formats.headers import Layout
from distrec.data.reading.formats.json_lines import JsonLines
from distrec.data.reading.formats.table import Table
from distrec.data.reading.formats.warehouse import Input, Warehouse
from distrec.data.reading.formats.workbook import OLD_EXCEL, ZIP, open_sheets
from distrec.runtime.errors import InputError

_HEAD_BYTES = 1 << 20
_JSON_OBJECT = re.compile(rb'\{"[^"]+":.*\}\s*$')  # below a comment, say, which is then named as the fault
_NOT_READ = {  # how they begin
    rb"\s*\[\s*\{": "one JSON array",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "XML or HTML",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf": "compressed with neither gzip nor zstd",
    rb"PAR1|PK\x03\x04": "Parquet or a workbook, and also compressed",
    rb"ARROW1\0|Obj\x01|ORC[\0-\x1f]": "an Arrow, Avro or ORC file",
}


def open_tables(file: Input, expected: Collection[str], layout: Layout | None = None) -> list[Table]:
    """Only a workbook may hold several. The `expected` names tell a header from a title above it."""
    if isinstance(file, Warehouse):
        return [file]
    layout = layout or Layout()
    with reading(file.name):
        if file.starts_with(ZIP, OLD_EXCEL):
            tables = open_sheets(file, expected, layout)
        elif file.starts_with(PARQUET) or file.name.lower().endswith(".parquet"):
            tables = [Parquet(file)]
        else:
            tables = [_text_table(file, expected, layout)]
    for table in tables:
        table.partition = file.partition
    return tables


def _text_table(file: File, expected: Collection[str], layout: Layout) -> Table:
    head = b""
    for block in file.blocks(size=_HEAD_BYTES):
        if len(head := head + block) > _HEAD_BYTES // 2:
            break
    if head.startswith(b"SQLite format"):
        raise InputError(f"{file.name} is an SQLite database. Name its table, as in sqlite:///{file.name}?table=NAME.")
    for beginning, kind in _NOT_READ.items():
        if re.match(beginning, head):
            raise InputError(f"{file.name} is {kind}. Save the table as CSV, Parquet or JSON Lines (an object a line).")
    lines = head.splitlines(keepends=True)
    if any(_JSON_OBJECT.match(line) for line in lines[:3]) or re.match(rb'\s*\{\s*["}]', head):
        return JsonLines(file, lines, None if layout.every_key else expected)
    return Delimited.find(file, lines, expected, layout)
