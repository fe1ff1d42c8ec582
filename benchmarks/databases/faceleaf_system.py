"""Faceleaf with default settings: one worker, Kafka and Redis, through `Client`."""

import tomllib
from contextlib import nullcontext

from benchmarks.databases.database import Database
from benchmarks.datasets import K
from benchmarks.report import DOCS
from benchmarks.stage import LONG, compile_kernels
from faceleaf.local import LocalServers
from faceleaf.store import rebuild_trigger
from tests.harness import Gallery, wait_for


class Faceleaf(Database):
    def start(self):
        compile_kernels()
        servers = self.enter_context(LocalServers(self.folder))
        self._gallery = self.enter_context(Gallery(servers.settings(), self.folder))
        self._gallery.create(self.data.vectors.shape[1], partitions=6, max_distance=self.data.max_distance)
        self.pids = {"worker": self._gallery.serve().pid, "Redis": servers.redis.pid, "Kafka": servers.kafka.pid}
        self._client = self._gallery.client()
        self._client.describe()
        return tomllib.loads((DOCS.parent / "pyproject.toml").read_text())["project"]["version"]

    def write(self, faces):
        self._client.publish(faces)
        assert not self._client.sync(LONG)
        assert self._client.describe().faces == len(faces)

    def build_index(self):
        """The worker rebuilds by itself as the gallery grows. This waits until it has no more to do."""
        store = self._gallery.store()
        changes = sum(state.changes for state in store.states())

        def is_finished():
            head = store.head()
            is_due = rebuild_trigger.progress(head, changes) >= rebuild_trigger.DUE_AFTER_REST
            return not is_due and self._client.describe().generation == head.generation

        wait_for(is_finished, LONG, every=0.25)

    def searcher(self, ef):
        return nullcontext(self._search)

    def _search(self, queries):
        client = self._client
        replies = client.search_many(queries, k=K) if len(queries) > 1 else [client.search(queries[0], k=K)]
        return [[match.id for match in reply.matches] for reply in replies]
