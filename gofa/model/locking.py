"""A lock for objects that are copied, or pickled for loader workers."""

import threading
from typing import Any


class PicklableLock:
    """A re-entrant lock whose copy is a new, unlocked one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exc_info: Any) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PicklableLock, ()
