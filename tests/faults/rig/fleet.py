"""Workers on one gallery under traffic."""

import secrets
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count

from faceleaf.errors import Unavailable
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings
from faceleaf.store import keys
from tests.faults.rig import agreement
from tests.faults.rig.brokers import ask_kafka
from tests.faults.rig.events import DIM, IDS, NEAR, THRESHOLD
from tests.faults.rig.forked import ForkedWorker, nursery
from tests.faults.rig.probe import Probe
from tests.faults.rig.proxy import Proxy
from tests.faults.rig.traffic import Traffic
from tests.faults.rig.traps import Traps
from tests.harness import KAFKA_CLIENTS, Gallery, random_faces, wait_for

PARTITIONS = 4
# After the first, a rebuild happens only when a test asks.
SETTINGS = {"max_distance": THRESHOLD, "max_staleness": 3, "rebuild_fraction": 1e6}


class Fleet(ExitStack):
    """The first worker reaches Redis through `proxy`. `ballast` faces never change, and give the index real leaves.

    The workers' places take the Kafka back ends in turn, so that every fault meets both.

    With `slices`, the places hold the first slice and meet the faults, while one steady worker holds each other slice.
    """

    def __init__(
        self,
        kafka,
        redis,
        folder,
        seed,
        roles=("all", "all"),
        ballast=0,
        session_timeout=3,
        bulk_rate=0,
        slices=1,
        **changes,
    ):
        super().__init__()
        name = next(name for name in (f"g-{secrets.token_hex(4)}" for _ in count()) if redis.spreads(name))
        settings = Settings(kafka=kafka, redis=redis.url, gallery=name, kafka_session_timeout=session_timeout)
        self.redis = redis
        self.patience = 240  # seconds
        self.gallery = self.enter_context(Gallery(settings, folder))
        self.proxy = self.enter_context(Proxy(redis.ports))
        self.traps = Traps(folder / f"{name}-traps")
        self.traps.folder.mkdir()
        self._nursery = self.enter_context(nursery(self.traps))
        self.roles = list(roles)
        self.slices = slices
        self.other_slices = {}
        self.workers = [None] * len(roles)
        self.ballast = random_faces(ballast, DIM, seed) + NEAR
        self.gallery.create(DIM, "l2", PARTITIONS, shards=redis.shards, **SETTINGS | changes)
        self.traffic = Traffic(self.gallery, PARTITIONS, seed, bulk_rate)

    @cached_property
    def probe(self):
        return Probe(self, KAFKA_CLIENTS)

    def start(self):
        """With faces, and with a first generation if there is ballast."""
        self.traffic.write(*(self.traffic.upsert(face_id) for face_id in IDS))
        self.traffic.client.publish({"id": f"b{row}", "vector": vector} for row, vector in enumerate(self.ballast))
        self.traffic.client.flush()
        with self.traps.gate("asking-for-lease"):
            self.fill_places()
            self.await_ingest()
        if len(self.ballast):
            self.await_generation(1)
            assert self.head().built.leaves > 1
        self.verify()
        return self

    def serve(self, role="all", proxied=False, kafka_client=None, part=1):
        gallery = self.gallery
        log = gallery.folder / f"{gallery.name}-worker-{len(gallery.workers)}.log"
        env = gallery.env | {"FACELEAF_KAFKA_CLIENT": kafka_client or gallery.settings.kafka_backend}
        worker = ForkedWorker(
            env,
            log,
            role,
            self.traps,
            self._nursery,
            self.proxy.ports if proxied else {},
            ["--slice", f"{part}/{self.slices}"] if self.slices > 1 and role != "ingest" else [],
        )
        self.callback(worker.kill)
        gallery.workers.append(worker)
        return worker

    def worker(self, pid):
        (worker,) = (worker for worker in self.workers if worker.pid == pid)
        return worker

    def remove(self, *workers):
        """Only a worker that a test ended on purpose leaves its place, so any other death fails `verify`."""
        for worker in workers:
            worker.kill()
            self.workers[self.workers.index(worker)] = None

    def fill_places(self):
        for part in range(2, self.slices + 1):
            if part not in self.other_slices or self.other_slices[part].poll() is not None:  # as after a lost topic
                self.other_slices[part] = self.serve("search", part=part)
        for place in range(len(self.roles)):
            self.workers[place] = self.workers[place] or self.serve_at(place)

    def serve_at(self, place):
        return self.serve(self.roles[place], place == 0, KAFKA_CLIENTS[place % len(KAFKA_CLIENTS)])

    def replace(self, *workers):
        self.remove(*workers)
        self.fill_places()

    def writing(self, worker):
        """For as long as this lasts, the election gives the gallery to this worker."""
        return self.traps.switched_on("writer", worker.pid)

    def key(self, name, shard=0):
        return keys.key(self.gallery.name, name, shard)

    def eventually(self, condition, every=0.05):
        """`wait_for`, while Redis or Kafka may still be coming back."""

        def attempt():
            for worker in filter(None, self.workers):
                worker.check_alive()
            try:
                return condition()
            except Unavailable:
                return None

        return wait_for(attempt, seconds=self.patience, every=every)

    def head(self):
        return self.eventually(lambda: self.gallery.store().head())

    def stored(self):
        return self.eventually(lambda: [self.gallery.stored()])[0]

    def logged(self, event):
        return [entry for worker in self.gallery.workers for entry in worker.logged(event)]

    def group(self, topic):
        """That of the places."""
        is_sliced = self.slices > 1 and topic == self.gallery.topics.search
        return Topics.group(topic) + (f".1-of-{self.slices}" if is_sliced else "")

    def members(self, topic):
        """How many workers share the topic, or None during a rebalance."""
        group = self.group(topic)
        described = ask_kafka(self.gallery.settings.kafka, lambda admin: admin.describe_groups([group])[group])
        return len(described["members"]) if described and described["group_state"] == "Stable" else None

    def await_more(self, name, amount=1):
        """Until there have been this many more events of this op, or searches with this outcome."""
        traffic = self.traffic
        wanted = (traffic.events + traffic.searches)[name] + amount
        self.eventually(lambda: traffic.check() or traffic.events[name] + traffic.searches[name] >= wanted)

    def await_ingest(self):
        """Until Redis has taken in all that is acknowledged now."""
        after = self.traffic.after + self.traffic.client.flush()
        self.eventually(lambda: self.has_ingested(after))

    def has_ingested(self, after):
        states = self.gallery.store().states()
        return all(state.visible.get(partition, 0) > offset for state in states for partition, offset in after)

    def await_generation(self, number):
        """Until it is published, its builder has let go, and every worker uses it."""
        self.eventually(lambda: self.head().generation >= number and not self.gallery.store().generations.is_leased())
        for worker in self.workers:
            worker.wait_ready()
        self.eventually(lambda: all(each.metric("faceleaf_index_generation") >= number for each in self.workers))

    @contextmanager
    def under_traffic(self, writes=True):
        with self.traffic.flowing(writes):
            yield
            self.await_more("upsert" if writes else "ok", 10)
        self.verify()

    def verify(self):
        """With no write under way: Redis and every worker equal the model, and no answer so far was wrong."""
        for worker in (*self.workers, *self.other_slices.values()):
            worker.wait_ready()
        self.await_ingest()
        agreement.check_redis(self)
        self.eventually(self.every_worker_answers)
        agreement.check_answers(self)
        agreement.check_rejections(self)
        agreement.check_history(self)
        self.traffic.floor = self.traffic.history.steps
        self.traffic.check()

    def verify_index(self):
        agreement.check_index(self)

    def every_worker_answers(self):
        return self.all_answer([each for each, role in zip(self.workers, self.roles, strict=True) if role != "ingest"])

    def all_answer(self, searchers):
        """Requests take the search partitions in turn, so a round reaches every member of a stable group."""
        before = list(map(self._answered, searchers))
        outcomes = [self.traffic.search(own_writes=True, timeout=10) for _ in self.traffic.partitions]
        answered = {outcome.result() for outcome in outcomes} == {"ok"}
        after = list(map(self._answered, searchers))
        return answered and all(old < new for old, new in zip(before, after, strict=True))

    def _answered(self, worker):
        if self.slices == 1:
            return worker.metric("faceleaf_requests_total", outcome="ok")
        # A sliced request is counted by whichever worker merges it.
        with suppress(AssertionError):
            return worker.metric("faceleaf_search_stage_seconds_count", stage="index")
        return 0
