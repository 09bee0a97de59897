"""An in-memory cache of values computed from files, invalidated when any of those files changes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

type _Signature = tuple[int, ...] | None


class FileCache[Value]:
    """Keeps the `capacity` most recently used values."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[Value, dict[Path, _Signature]]] = OrderedDict()

    def get(self, key: Hashable, load: Callable[[], tuple[Value, Iterable[Path]]]) -> Value:
        """Return the value for `key`. `load` computes it, and also returns the paths that it depends on."""
        entry = self._entries.pop(key, None)
        if entry is None or any(_get_signature(path) != signature for path, signature in entry[1].items()):
            value, paths = load()
            entry = value, {path: _get_signature(path) for path in paths}
        self._entries[key] = entry
        if len(self._entries) > self._capacity:
            self._entries.popitem(last=False)
        return entry[0]


def _get_signature(path: Path) -> _Signature:
    """Return a value that changes whenever the file does, or None if there is no such file."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
