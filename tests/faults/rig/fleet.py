"""Workers on one gallery under traffic, and the check that they and Redis agree with the model."""

import json
import os
import secrets
import sys
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from pydantic import SecretStr

from faceleaf.errors import Unavailable
from faceleaf.store import keys
from tests.faults.rig import launcher
from tests.faults.rig.model import DIM, Version, vector_of
from tests.faults.rig.proxy import Proxy
from tests.faults.rig.traffic import IDS, Traffic
from tests.faults.rig.traps import Traps
from tests.harness import Gallery, wait_for

PARTITIONS = 4
MAX_STALENESS = 3
NEVER = 1e6  # as a rebuild fraction
_ROOT = Path(__file__).parents[3]


class Fleet(ExitStack):
    """The first worker reaches Redis through `proxy`."""

    def __init__(self, settings, redis, folder, seed, roles=("all", "all")):
        super().__init__()
        name = next(name for name in (f"g-{secrets.token_hex(4)}" for _ in count()) if redis.spreads(name))
        changes = {"gallery": name, "redis": SecretStr(redis.url), "kafka_session_timeout": 3}
        self.redis = redis
        self.gallery = self.enter_context(Gallery(settings.model_copy(update=changes), folder))
        self.proxy = self.enter_context(Proxy(node.port for node in redis.nodes))
        self.traps = Traps(folder / f"{name}-traps")
        self.traps.folder.mkdir()
        self._roles = roles
        self.workers = [None] * len(roles)
        self.create()
        self.traffic = Traffic(self.gallery, PARTITIONS, seed)

    def start(self):
        """With faces, and a first generation."""
        self.traffic.write(*(self.traffic.upsert(face_id) for face_id in IDS))
        self.replace_dead()
        self.verify()
        return self

    def create(self):
        options = {"shards": self.redis.shards, "max_staleness": MAX_STALENESS, "rebuild_fraction": NEVER}
        self.gallery.create(DIM, "l2", PARTITIONS, **options)

    def serve(self, role="all", proxied=False):
        ports = json.dumps(self.proxy.ports if proxied else {})
        command = [sys.executable, "-m", launcher.MODULE, str(self.traps.folder), ports]
        path = os.pathsep.join([str(_ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        return self.gallery.serve(role, wait=False, launcher=command, env={"PYTHONPATH": path})

    def worker(self, pid):
        (worker,) = (worker for worker in self.workers if worker.pid == pid)
        return worker

    def replace(self, worker):
        """Only a worker that a test ended on purpose is replaced, so any other death fails `verify`."""
        worker.kill()
        self.workers[self.workers.index(worker)] = None
        self.replace_dead()

    def replace_dead(self):
        for place, role in enumerate(self._roles):
            self.workers[place] = self.workers[place] or self.serve(role, proxied=place == 0)

    def key(self, name, shard=0):
        return keys.key(self.gallery.name, name, shard)

    def eventually(self, condition):
        """`wait_for`, while Redis or Kafka may still be coming back."""

        def attempt():
            try:
                return condition()
            except Unavailable:
                return None

        return wait_for(attempt, seconds=240)

    def configure(self, **changes):
        self.eventually(lambda: self.gallery.store().change_settings(**changes))

    def head(self):
        return self.eventually(lambda: self.gallery.store().head())

    def logged(self, event):
        return [entry for worker in self.gallery.workers for entry in worker.logged(event)]

    def await_more(self, name, amount=1):
        """Until the traffic's count of this name has grown."""
        wanted = self.traffic.counts[name] + amount
        wait_for(lambda: self.traffic.check() or self.traffic.counts[name] >= wanted, seconds=240)

    def await_ingest(self):
        """Until Redis has taken in all that is acknowledged now."""
        after = self.traffic.after

        def applied():
            states = self.gallery.store().states()
            return all(state.visible.get(partition, 0) > offset for state in states for partition, offset in after)

        self.eventually(applied)

    @contextmanager
    def under_traffic(self, writes=True):
        with self.traffic.flowing(writes):
            yield
            self.await_more("upsert" if writes else "answers", 10)
        self.verify()

    def verify(self):
        """With no write under way: Redis and every worker equal the model, and no answer so far was wrong."""
        traffic = self.traffic
        for worker in self.workers:
            worker.wait_ready()
        self.await_ingest()
        stored = self.eventually(lambda: [self.gallery.stored()])[0]
        assert {key: Version(face.ref, face.person) for key, (face, _) in stored.items()} == traffic.model.faces
        assert all(np.array_equal(vector, vector_of(face.ref)) for face, vector in stored.values())

        self.eventually(self._every_worker_answers)
        traffic.floor = traffic.model.steps
        traffic.check()
        if traffic.refused:
            listed = self.gallery.messages(self.gallery.topics.rejected)
            assert {(entry["partition"], entry["offset"]) for entry in listed} == traffic.refused

    def _every_worker_answers(self):
        """Requests take the search partitions in turn, so a round reaches every member of a stable group."""
        searchers = [worker for worker, role in zip(self.workers, self._roles, strict=False) if role != "ingest"]
        before = [worker.metric("faceleaf_requests_total", outcome="ok") for worker in searchers]
        replies = wait([self.traffic.search(own_writes=True, timeout=10) for _ in range(PARTITIONS)]).done
        after = [worker.metric("faceleaf_requests_total", outcome="ok") for worker in searchers]
        return not any(reply.exception() for reply in replies) and all(map(float.__lt__, before, after))
