"""One of a user's files, as bytes or as UTF-8 text."""

import codecs
import hashlib
import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from distrec.runtime.errors import InputError
from distrec.runtime.location import Location

LINE_BYTES = 4 << 20  # the longest line
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
EXPORT_AGAIN = "If it is damaged or cut short, export it again."
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_LIBRARY_ERRORS = (pl.exceptions.PolarsError, pa.ArrowException, OSError, ValueError)


@contextmanager
def reading(name: str, remedy: str = EXPORT_AGAIN, more_errors: Sequence[type[Exception]] = ()) -> Iterator[None]:
    """Turn whatever a library raises about a user's file into one message."""
    try:
        yield
    except (InputError, OutOfReachError):
        raise
    except BaseException as error:
        # Each Rust library has a class of its own for a panic, which is no Exception and may not be importable.
        if not isinstance(error, (*_LIBRARY_ERRORS, *more_errors)) and type(error).__name__ != "PanicException":
            raise
        if isinstance(error, UnicodeError) or re.search("invalid utf-?8", str(error), re.IGNORECASE):
            raise InputError(
                f"{name} is not valid text in the expected encoding. Save it as UTF-8, "
                "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        if isinstance(error, PermissionError):
            remedy = "Check its permissions."
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        raise InputError(f"Cannot read {name}: {cause}. {remedy}") from None


class OutOfReachError(Exception):
    """A file was sent to a node that does not have it."""


@dataclass(frozen=True)
class File:
    """A user's file. It can be sent to another node, which then reads it for itself."""

    location: Location
    encoding: str
    scratch: Path | None = None
    senders_stamp: tuple[int, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.location, self.encoding, None, self.stamp() if self.location.is_local else None)

    @property
    def name(self) -> str:
        return str(self.location)

    @cached_property
    def path(self) -> Path:
        """On this machine's disk. A remote file is fetched only once this is asked for."""
        with reading(self.name, "Check the name and your access to it."):
            return self._source.on_disk(self.folder_for_copies)

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that Hive-style folders such as `day=2021-04-03` stand for."""
        folders = (folder.partition("=") for folder in self.location.parent.path.split("/"))
        return {
            unquote(key): None if value == _HIVE_NULL else unquote(value)
            for key, sign, value in folders
            if key and sign
        }

    @property
    def folder_for_copies(self) -> Path:
        return self.scratch or Path(self._own_folder.name)

    @property
    def size(self) -> int:
        return self.location.info().size

    def stamp(self) -> tuple[int, int]:
        """It changes when the file does."""
        info = self.location.info()
        return info.size, info.mtime_ns

    def require_in_reach(self) -> None:
        if self.senders_stamp and self.senders_stamp != self.stamp():  # a path may name another file here, or none
            raise OutOfReachError

    def starts_with(self, *signatures: bytes) -> bool:
        return self._first_bytes.startswith(signatures)

    def open(self) -> pa.NativeFile:
        if "path" in vars(self):
            return pa.OSFile(str(self.path))
        return self._source.filesystem.open_input_file(self._source.path)

    def digest(self) -> bytes:
        with reading(self.name), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def open_utf8(self) -> pa.NativeFile:
        """The file's text, decompressed as it is read, from after any byte-order mark."""
        with self._open_plain() as stream:
            has_mark = stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        stream = self._open_plain()
        stream.read(len(codecs.BOM_UTF8) if has_mark else 0)
        return stream

    def blocks(self, offset: int = 0, size: int = LINE_BYTES) -> Iterator[bytes]:
        """The text from `offset` on, in pieces that end where a line does."""
        with self.open_utf8() as stream:
            stream.read(offset)
            rest = b""
            while block := stream.read(size):
                # A carriage return at the very end may be half of a CRLF.
                end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
                if end:
                    yield rest + block[:end]
                    rest = b""
                if len(rest := rest + block[end:]) > LINE_BYTES:
                    raise self._line_too_long(rest[:40].decode(errors="replace"))
            if rest:
                yield rest

    def lines(self, offset: int = 0) -> Iterator[bytes]:
        return (line for block in self.blocks(offset) for line in block.splitlines(keepends=True))

    def _line_too_long(self, piece: str) -> InputError:
        return InputError(
            f"{self.name} has a line of over {LINE_BYTES >> 20} MB, the limit. It holds {piece!r}. "
            "Export the table with a line for each row."
        )

    def _open_plain(self) -> pa.NativeFile:
        return self._decompress() if self.encoding.lower() in ("utf-8", "utf8") else pa.OSFile(self._utf8_copy)

    def _decompress(self) -> pa.NativeFile:
        codec = next((codec for signature, codec in COMPRESSIONS.items() if self.starts_with(signature)), None)
        return pa.input_stream(self.open(), compression=codec)

    @cached_property
    def _source(self) -> Location:
        self.require_in_reach()
        return self.location

    @cached_property
    def _first_bytes(self) -> bytes:
        with self.open() as file:
            return file.read(8)

    @cached_property
    def _own_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="distrec-")  # removed together with this object

    @cached_property
    def _utf8_copy(self) -> str:
        try:
            text = io.TextIOWrapper(self._decompress(), self.encoding, newline="")
        except LookupError:
            raise InputError(f"Unknown encoding {self.encoding!r}. Give --encoding one such as cp1252.") from None
        with text, tempfile.NamedTemporaryFile("w", -1, "utf-8", "", dir=self.folder_for_copies, delete=False) as copy:
            while block := text.read(LINE_BYTES + 1):
                if len(block) > LINE_BYTES and "\n" not in block and "\r" not in block:
                    raise self._line_too_long(block[:40])
                copy.write(block)
        return copy.name
