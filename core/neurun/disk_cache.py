"""Compiled code and tuning choices on disk. Nothing that goes wrong here may break a run."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import threading
import time
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_DRAFT_SECONDS = 3600


class DiskCache:
    """A folder under NEURUN_CACHE_DIR, or the user's cache folder. The least recently used entries go first."""

    def __init__(self, name: str, max_bytes: int = 256 << 20) -> None:
        import platformdirs

        self._max_bytes = max_bytes
        self._unchecked_bytes = max_bytes
        folder = Path(os.environ.get("NEURUN_CACHE_DIR") or platformdirs.user_cache_dir("neurun")) / name
        self._folder = folder if _make_private(folder) else None

    def get(self, key: str) -> bytes | None:
        if self._folder is None:
            return None
        path = self._folder / _file_name(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return data if digest == _digest(path, data) else None

    def put(self, key: str, data: bytes) -> None:
        if self._folder is None:
            return
        path = self._folder / _file_name(key)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(_digest(path, data) + data)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        self._unchecked_bytes += len(data)
        if self._unchecked_bytes > self._max_bytes // 8:
            self._unchecked_bytes = 0
            with contextlib.suppress(OSError):
                self._evict(self._folder)

    def _evict(self, folder: Path) -> None:
        """Leaves room for what may be written before the next look. A killed writer's draft goes once it is old."""
        entries = sorted(((entry.stat(), entry.path) for entry in os.scandir(folder)), key=lambda e: -e[0].st_mtime)
        kept = 0
        for status, path in entries:
            if Path(path).suffix and status.st_mtime < time.time() - _DRAFT_SECONDS:
                os.unlink(path)
                continue
            kept += status.st_size
            if kept > self._max_bytes * 7 // 8:
                os.unlink(path)


def _make_private(folder: Path) -> bool:
    """Entries are run as code, so a folder that others can write to is not used."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return False
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _digest(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()
