"""Files and folders on a disk or an object store, through pyarrow's filesystems."""

import json
import os
import posixpath
import secrets
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from distrec.runtime.errors import InputError
from distrec.runtime.full_disk import naming_full_disk

_BLOCK_BYTES, _BLOCKS_IN_FLIGHT = 16 << 20, 8
_S3_ATTEMPTS = 10


@dataclass(frozen=True)
class Location:
    """A path on some filesystem. It can be sent to a worker, and prints without credentials."""

    filesystem: fs.FileSystem
    path: str
    scheme: str = ""

    @classmethod
    def parse(cls, uri: "str | os.PathLike[str] | Location") -> Self:
        if isinstance(uri, Location):
            return cls(uri.filesystem, uri.path, uri.scheme)
        text = os.fspath(uri)
        if "://" not in text:
            return cls(fs.LocalFileSystem(), str(Path(os.path.expanduser(text)).resolve()))  # noqa: PTH111 (`Path` raises)
        scheme = urlsplit(text).scheme
        try:
            filesystem, path = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, OSError, ImportError, ValueError):
            # Arrow's own message repeats the URI, which may hold a password.
            raise InputError(
                f"Cannot open this {scheme}:// address. Give a path, or a valid file://, s3://, gs:// or hdfs:// URI."
            ) from None
        if scheme == "s3":  # a small file is then one request, and not three
            return cls.parse(_on_s3(filesystem.__reduce__()[1][0] | {"allow_delayed_open": True}, path.rstrip("/")))
        return cls.parse(path) if scheme == "file" else cls(filesystem, path.rstrip("/"), scheme)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.scheme != "s3":
            return type(self), (self.filesystem, self.path, self.scheme)
        return _on_s3, (self.filesystem.__reduce__()[1][0], self.path)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> Self:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Self:
        """Another path on the same filesystem."""
        return type(self)(self.filesystem, path, self.scheme)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return self.at(posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def storage_options(self) -> dict[str, str]:
        """What Polars and delta-rs need in order to reach the same S3 server, as the same user."""
        if self.scheme != "s3":
            return {}
        ours = self.filesystem.__reduce__()[1][0]
        endpoint = ours["endpoint_override"]
        options = {
            "aws_access_key_id": ours["access_key"],
            "aws_secret_access_key": ours["secret_key"],
            "aws_session_token": ours["session_token"],
            "aws_region": self.filesystem.region,
            "aws_endpoint_url": endpoint and (endpoint if "://" in endpoint else f"{ours['scheme']}://{endpoint}"),
            "aws_allow_http": endpoint and "true",
        }
        return {name: value for name, value in options.items() if value}

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def children(self, recursive: bool = False) -> list[fs.FileInfo]:
        """What the folder holds, in name order; nothing when there is no folder."""
        is_flat = self.filesystem.type_name == "gcs"  # which lists a folder only if an object marks it
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive or is_flat)
        found = {info.path.rstrip("/"): info for info in self.filesystem.get_file_info(selector)}
        for path in list(found) if is_flat else ():
            while len(path := posixpath.dirname(path)) > len(self.path) and path not in found:
                found[path] = fs.FileInfo(path, fs.FileType.Directory)
        return [found[path] for path in sorted(found) if recursive or not is_flat or self.at(path).parent == self]

    def require_room_for_folder(self) -> None:
        """Refuse a place at which no folder can be."""
        for place in (Path(self.path), *Path(self.path).parents) if self.is_local else ():
            if place.is_file():
                raise InputError(f"{place} is a file, where a folder is needed. Give another path.")

    def missing_folders(self) -> list[Path]:
        """The folders that writing in this one would make, innermost first."""
        places = (Path(self.path), *Path(self.path).parents) if self.is_local else ()
        return list(takewhile(lambda place: not place.exists(), places))

    def make_folder(self) -> None:
        """An object store needs none."""
        if self.is_local:
            self.filesystem.create_dir(self.path)

    def sync(self) -> None:
        """Make a file's bytes, or the names in a folder, outlast a power cut. An upload that has ended does."""
        if self.is_local and os.access(self.path, os.R_OK):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove(self) -> None:
        if (kind := self.info().type) == fs.FileType.Directory:
            with nullcontext() if self.is_local else suppress(FileNotFoundError):  # gs:// misses the folder's marker
                self.filesystem.delete_dir(self.path)
        elif kind != fs.FileType.NotFound:
            self.filesystem.delete_file(self.path)

    def open(self) -> pa.NativeFile:
        """A seekable reader, memory-mapped on a disk."""
        return pa.memory_map(self.path) if self.is_local else self.filesystem.open_input_file(self.path)

    def create(self) -> pa.NativeFile:
        return self.filesystem.open_output_stream(self.path, compression=None)

    def copy_to(self, target: "Location") -> None:
        """Through this process, since a copy inside S3 fails above 5 GiB, or when the server is silent for seconds."""
        with self.filesystem.open_input_stream(self.path, compression=None) as source, target.create() as sink:
            for count, block in enumerate(iter(partial(source.read, _BLOCK_BYTES), b""), 1):
                sink.write(block)
                if count % _BLOCKS_IN_FLIGHT == 0:
                    sink.flush()  # or what waits for a slow upload fills the memory

    def on_disk(self, scratch: Path) -> Path:
        """This file as a local path: itself, or a copy in `scratch`."""
        if self.is_local:
            return Path(self.path)
        copy = scratch / f"{secrets.token_hex(4)}-{self.name}"
        self.copy_to(self.parse(copy))
        return copy

    @contextmanager
    def written_on_disk(self) -> Iterator[Path]:
        """A local path to write this file to: itself, or one that is uploaded afterwards."""
        if self.is_local:
            path = Path(self.path)
            path.touch()
            usual_mode = path.stat().st_mode
            yield path
            path.chmod(usual_mode)  # safetensors leaves a file that no other account can read
            return
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, self.name)
            self.parse(Path(scratch, self.name)).copy_to(self)

    def read_text(self) -> str:
        with self.filesystem.open_input_stream(self.path, compression=None) as file:
            return file.read().decode()

    def read_json(self) -> Any:
        return json.loads(self.read_text())

    @contextmanager
    def replacing(self) -> Iterator[Self]:
        """Where to write this file so that it changes whole or not at all."""
        with naming_full_disk(self):
            if not self.is_local:  # closing a stream would store what an error had cut short
                with tempfile.TemporaryDirectory() as scratch:
                    yield (draft := self.parse(Path(scratch, self.name)))
                    _uninterrupted(draft.copy_to, self)
                return
            draft = self.parent / f".{self.name}.{secrets.token_hex(4)}"
            self.parent.make_folder()
            try:
                yield draft
                draft.sync()
                Path(draft.path).replace(self.path)
                self.parent.sync()
            finally:
                Path(draft.path).unlink(missing_ok=True)

    def write_text(self, text: str) -> None:
        if self.is_local:
            with self.replacing() as draft:
                draft._write(text.encode())
        else:
            _uninterrupted(self._write, text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def _write(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)


def _uninterrupted(upload: Callable[..., None], *arguments: Any) -> None:
    """Arrow cannot abort an upload: an interrupt would store the part that was sent. Only the main thread gets one."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(upload, *arguments).result()


def _on_s3(options: dict[str, Any], path: str) -> Location:
    """Made from its options alone, a filesystem would give up after three tries."""
    return Location(fs.S3FileSystem(**options, retry_strategy=fs.AwsDefaultS3RetryStrategy(_S3_ATTEMPTS)), path, "s3")
