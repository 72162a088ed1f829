"""Locks that a forked process can use.

A fork copies only the thread that calls it. A lock that another thread held would stay locked in the child for ever.
So a fork first waits for every lock, which also means that the child never sees work that is half done.
"""

import os
import threading
from typing import Any
from weakref import WeakSet

import torch

TORCH_STATE = threading.RLock()
"""A lock for changing state that all threads share: torch's flags, its seed, and whatever `torch.fx` patches."""
_locks: WeakSet[Any] = WeakSet()
_forking = threading.RLock()
_held: list[Any] = []


def new_lock() -> Any:
    """Return a re-entrant lock. A thread may take `TORCH_STATE` while it holds this lock, but not the reverse."""
    lock = threading.RLock()
    with TORCH_STATE:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    _forking.acquire()
    with TORCH_STATE:
        locks = list(_locks)
    for lock in (*locks, TORCH_STATE):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _forking.release()


def _start_child() -> None:
    _release_all()
    if _locks:
        # The child also lacks torch's own worker threads, and would wait for them for ever.
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_start_child)
