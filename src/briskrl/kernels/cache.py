"""Numba's cache on disk, in which a file that is damaged or can't be written is only a miss.

Of several processes that miss the same kernel, one compiles it, and the others wait.
"""

import functools
import pickle
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from numba.core import caching, event, serialize

WAITING, POLLING = "briskrl:waiting", "briskrl:polling"
"""Numba's events: for a kernel that another process is compiling, and for each look at it."""
_CHECKSUM_BYTES = 4
_POLL, _MOST_POLLS = 0.02, 1500  # seconds; the other process may have been suspended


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

    @functools.cached_property
    def _lock(self) -> FileLock:
        return FileLock(Path(self.cache_path, f"{self._impl.filename_base}.lock"), timeout=0)

    @property
    def is_empty(self) -> bool:
        return not self._cache_file._load_index()

    def claim(self) -> bool:
        """Whether no other process is compiling it. If so, none will until `release`."""
        try:
            self._lock.acquire()
        except Timeout:
            return False
        except (OSError, NotImplementedError):  # it can't be locked, so it may be compiled twice
            pass
        return True

    def release(self) -> None:
        if "_lock" in vars(self):
            self._lock.release(force=True)

    def load_overload(self, sig: object, target_context: object) -> Any:
        if (found := super().load_overload(sig, target_context)) is not None:
            return found
        with event.trigger_event(WAITING):
            for _ in range(_MOST_POLLS):
                if self.claim():
                    break
                with event.trigger_event(POLLING):
                    time.sleep(_POLL)
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(OSError):  # such as a full disk: the kernel is compiled, and can run
            super().save_overload(sig, data)
