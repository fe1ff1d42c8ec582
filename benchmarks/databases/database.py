"""What the benchmark asks of each database."""

import shutil
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from importlib.util import find_spec

import psutil

HOST = "127.0.0.1"


class Database(ExitStack, ABC):
    """One database with its own servers, holding the faces of `data`. Leaving it stops them."""

    programs = ()  # needed on the PATH
    modules = ()
    max_ef = None  # the longest candidate list to try in an HNSW search; None if the database tunes itself

    def __init__(self, data, folder):
        super().__init__()
        self.data = data
        self.folder = folder
        self.pids = {}  # of its servers, by name

    @classmethod
    def missing(cls):
        programs = [f"the program {name}" for name in cls.programs if not shutil.which(name)]
        return programs + [f"the module {name}" for name in cls.modules if not find_spec(name)]

    @abstractmethod
    def start(self):
        """Start the servers, with no faces. Returns the version."""

    @abstractmethod
    def write(self, faces):
        """Store a list of faces, as `stage.event` makes them. Returns once a search would consider them all."""

    def build_index(self):
        """Returns once the index is finished. Nothing is left to do for one that grows with each write."""
        return

    @abstractmethod
    def searcher(self, ef):
        """A context for one thread: a function from a batch of queries to the ids of each one's matches.

        It fetches each match's distance, person and camera too.
        """

    def memory(self):
        """Bytes for each server with its children. A page that processes share counts once. Linux only."""
        return {name: _proportional_size(psutil.Process(pid)) for name, pid in self.pids.items()}


def _proportional_size(server):
    total = 0
    for process in [server, *server.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total
