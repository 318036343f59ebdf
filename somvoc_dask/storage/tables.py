"""Tables: Zarr groups that one task writes once, under a fingerprint of its inputs."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import zarr
from fsspec.asyn import AsyncFileSystem
from numpy.typing import ArrayLike
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from ..errors import DamagedStoreError
from ..io.filesystem import get_filesystem
from .backend import StorageBackend
from .fingerprints import TABLE_KEY_PATTERN, TableKey
from .schema import VARIABLES, Array, cast_to_stored_type

TABLE_DIRECTORY = "tables"
METADATA_FILE = "zarr.json"
_CHUNK_FILE_NAME = re.compile(r"c(\.\d+)+")
_ALL_ROWS = slice(None)

type Arrays = Mapping[Array, ArrayLike]
type JsonObject = dict[str, Any]


class TableStore(StorageBackend):
    """Every read raises DamagedStoreError if a file is missing or fails its checksum."""

    def write_table(
        self,
        key: TableKey,
        arrays: Arrays,
        attributes: JsonObject | None = None,
        durable: bool = False,
    ) -> None:
        """Write a table. Its metadata is written last, and marks the table as complete.

        Nothing is deleted first, so a late write from a removed worker only repeats the same
        bytes. A `durable` table survives a power failure once this returns.
        """
        assert TABLE_KEY_PATTERN.fullmatch(key), key
        directory = f"{TABLE_DIRECTORY}/{key}"
        files = {
            f"{directory}/{array}/{file_name}": content
            for array, values in arrays.items()
            for file_name, content in _encode_array(array, values).items()
        }
        self.write_files(files, durable)
        metadata = encode_group({"arrays": list(arrays), **(attributes or {})})
        self.write_file(get_marker_path(key), metadata, durable)
        if durable:
            self.sync_directory(TABLE_DIRECTORY)

    def replace_root_array(self, name: str, array: Array, values: ArrayLike) -> JsonObject:
        """Overwrite the root's array `name`, declared as `array`, and return its metadata.

        Chunks are replaced one by one, because plain Zarr reads a missing chunk as fill values.
        """
        files = _encode_array(array, values)
        self.write_files({f"{name}/{file_name}": content for file_name, content in files.items()})
        for file_name in filter(_CHUNK_FILE_NAME.fullmatch, self.list_directory(name) - set(files)):
            self.delete_file(f"{name}/{file_name}")
        self.delete_partial_files(name)
        return json.loads(files[METADATA_FILE])

    def has_table(self, key: TableKey) -> bool:
        """Return whether the table is complete."""
        return self.exists(get_marker_path(key))

    def find_missing_tables(self, keys: Sequence[TableKey]) -> set[TableKey]:
        started = set(keys)
        if self.is_remote and len(keys) > 1:
            # One listing saves a request for each table that does not exist.
            started &= self.list_tables()
        return set(keys) - set(compress(started, self.map_concurrently(self.has_table, started)))

    def list_tables(self) -> set[TableKey]:
        """Return the key of every table, complete or not."""
        return set(filter(TABLE_KEY_PATTERN.fullmatch, self.list_directory(TABLE_DIRECTORY)))

    def delete_table(self, key: TableKey) -> None:
        """Delete a table's marker first, so that a partly deleted table is never complete."""
        self.delete_file(get_marker_path(key))
        self.delete_directory(f"{TABLE_DIRECTORY}/{key}")

    def read_attributes(self, key: TableKey) -> JsonObject:
        with self._report_damage(key):
            return json.loads(self.read_file(get_marker_path(key)))["attributes"]

    def list_arrays(self, key: TableKey) -> list[Array]:
        with self._report_damage(key):
            return list(map(Array, self.read_attributes(key)["arrays"]))

    def read_shape(self, key: TableKey, array: Array) -> tuple[int, ...]:
        return self._access_array(key, array, lambda opened: opened.shape)

    def read_array(
        self, key: TableKey, array: Array, rows: np.ndarray | slice = _ALL_ROWS
    ) -> np.ndarray:
        return self._access_array(key, array, lambda opened: np.asarray(opened.oindex[rows]))

    def read_arrays(
        self, key: TableKey, arrays: Sequence[Array], rows: np.ndarray | slice = _ALL_ROWS
    ) -> list[np.ndarray]:
        return self.map_concurrently(lambda array: self.read_array(key, array, rows), arrays)

    def read_table(
        self, key: TableKey, arrays: Sequence[Array] | None = None
    ) -> dict[Array, np.ndarray]:
        """Return every array of a table, or those of `arrays` that the table has."""
        selected = [array for array in self.list_arrays(key) if arrays is None or array in arrays]
        return dict(zip(selected, self.read_arrays(key, selected), strict=True))

    def read_unverified_bytes(self, key: TableKey, array: Array, start: int, stop: int) -> bytes:
        """Read part of an uncompressed byte array, whose checksum would need all of it."""
        with self._report_damage(key):
            return self.read_range(f"{TABLE_DIRECTORY}/{key}/{array}/c.0", start, stop)

    @contextmanager
    def _report_damage(self, key: TableKey) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
            raise DamagedStoreError(self.location, key) from error

    def _access_array[T](self, key: TableKey, array: Array, access: Callable[[zarr.Array], T]) -> T:
        def open_and_access() -> T:
            path = self.get_full_path(f"{TABLE_DIRECTORY}/{key}/{array}")
            files: FsspecStore | LocalStore
            if self.is_remote:
                filesystem = _get_async_filesystem(path.split("://")[0])
                files = FsspecStore(filesystem, True, filesystem._strip_protocol(path))
            else:
                files = LocalStore(path, read_only=True)
            with self._report_damage(key):
                opened = zarr.open_array(files, mode="r", zarr_format=3)
                return access(opened.with_config({"read_missing_chunks": False}))

        return self.send_request(open_and_access) if self.is_remote else open_and_access()


def get_marker_path(key: TableKey) -> str:
    return f"{TABLE_DIRECTORY}/{key}/{METADATA_FILE}"


def encode_group(attributes: JsonObject, **metadata: object) -> bytes:
    """Return the content of a Zarr group's metadata file."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes, **metadata}
    return json.dumps(group).encode()


@cache
def _get_async_filesystem(protocol: str) -> AsyncFileSystem:
    """Return one file system for Zarr's event loop, so that its connections are reused."""
    return FsspecStore.from_mapper(get_filesystem(f"{protocol}://").get_mapper()).fs


def _encode_array(array: Array, values: ArrayLike) -> dict[str, bytes]:
    """Return the contents of an array's files, by name."""
    files: dict[str, Buffer] = {}
    variable, values = VARIABLES[array], cast_to_stored_type(array, values)
    chunk_shape = [max(1, length) for length in values.shape]
    chunk_shape[0] = min(chunk_shape[0], variable.chunk_row_count or chunk_shape[0])
    stored = zarr.create_array(
        MemoryStore(files),
        shape=values.shape,
        dtype=values.dtype,
        chunks=tuple(chunk_shape),
        compressors=[ZstdCodec(level=1)] * variable.is_compressed + [Crc32cCodec()],
        fill_value=variable.fill_value,
        dimension_names=variable.dimensions,
        attributes={"long_name": variable.description},
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
    if values.size:
        stored[...] = values
    return {file_name: content.to_bytes() for file_name, content in files.items()}
