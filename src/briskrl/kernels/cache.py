"""Numba's cache on disk, in which a file that is damaged or can't be written is only a miss."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, serialize

_CHECKSUM_BYTES = 4


class _CheckedFiles(caching.IndexDataCacheFile):
    """Each file ends with a checksum: damaged machine code would load, and crash or miscompute."""

    def load(self, key: object) -> Any:
        # The index is written first. If the data then wasn't, or another process took the same
        # number, the index points to the code of some other signature.
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None

    def save(self, key: object, data: object) -> None:
        super().save(key, (key, data))

    def _load_index(self) -> Any:
        return self._read(self._index_path) or {}

    def _save_index(self, overloads: object) -> None:
        self._write(self._index_path, overloads)

    def _load_data(self, name: str) -> Any:
        return self._read(self._data_path(name))

    def _save_data(self, name: str, data: object) -> None:
        self._write(self._data_path(name), data)

    def _checksum(self, content: bytes) -> bytes:
        """It covers Numba's version and the source's stamp, so a stale file fails it too."""
        origin = zlib.crc32(repr((self._version, self._source_stamp)).encode())
        return zlib.crc32(content, origin).to_bytes(_CHECKSUM_BYTES)

    def _read(self, path: str) -> Any:
        # A whole file can fail to unpickle too, if it names a class that has since moved.
        with suppress(OSError, ImportError, AttributeError):
            whole = Path(path).read_bytes()
            content, checksum = whole[:-_CHECKSUM_BYTES], whole[-_CHECKSUM_BYTES:]
            if checksum == self._checksum(content):
                return pickle.loads(content)
        return None

    def _write(self, path: str, value: object) -> None:
        content = serialize.dumps(value)
        with self._open_for_write(path) as file:
            file.write(content + self._checksum(content))


class KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(OSError):  # such as a full disk: the kernel is compiled, and can run
            super().save_overload(sig, data)
