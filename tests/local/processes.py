"""Waiting for things that other processes do."""

import time
from contextlib import suppress

import psutil


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def alive(process):
    """An orphan stays a zombie where nothing reaps it, as in some containers."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
