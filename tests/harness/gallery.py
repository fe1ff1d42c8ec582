import json
import os
import secrets
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property

import numpy as np
from click.testing import CliRunner
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError
from pydantic import SecretStr

from faceleaf import Client
from faceleaf.admin import lifecycle
from faceleaf.cli.app import main
from faceleaf.kafka import Cluster, TopicPartition, read_partitions
from faceleaf.kafka.kafka_python import repairs
from faceleaf.kafka.kafka_python.connection import connect
from faceleaf.protocol import codec
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.store import Store
from faceleaf.store.connect import connect as connect_redis
from tests.harness.waiting import wait_for
from tests.harness.worker import FACELEAF, WorkerProcess


def random_faces(count, dim=16, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dim), np.float32)


def _as_variable(value):
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return json.dumps(value) if isinstance(value, dict) else str(value)


def _flush_briefly(producer):
    with suppress(KafkaError):
        producer.flush(2)


class Gallery(ExitStack):
    """One gallery on the servers that `settings` names. Leaving it ends its workers and connections."""

    def __init__(self, settings, folder):
        super().__init__()
        self.settings = settings
        self.name = settings.gallery
        self.topics = Topics(self.name)
        self.folder = folder
        self.workers = []

    @property
    def env(self):
        """The `FACELEAF_*` variables that lead a command here."""
        values = {name: value for name, value in self.settings if value not in (None, {})}
        return {f"FACELEAF_{name.upper()}": _as_variable(value) for name, value in values.items()}

    @cached_property
    def cluster(self):
        return self.enter_context(Cluster(self.settings))

    @cached_property
    def redis(self):
        return self.enter_context(closing(connect_redis(self.settings)))

    @cached_property
    def kafka_admin(self):
        """kafka-python's own admin client, for what an operator does with Kafka's tools."""
        return self.enter_context(connect(KafkaAdminClient, self.settings, request_timeout_ms=30_000))

    @cached_property
    def producer(self):
        """kafka-python's own producer, standing for any other program."""
        options = {
            "max_block_ms": 60_000,
            "max_request_size": 2**21,
            "batch_size": 2**18,
            "metadata_max_age_ms": 30_000,
        }
        producer = connect(KafkaProducer, self.settings, metrics_enabled=False, **options)
        self.callback(repairs.abort, producer)
        self.callback(_flush_briefly, producer)
        return producer

    def create(self, dim=16, metric="cosine", partitions=3, **settings):
        lifecycle.create(self.cluster, self.redis, GallerySettings.of(dim=dim, metric=metric, **settings), partitions)
        return self

    def serve(self, role="all", *flags, wait=True, launcher=FACELEAF, env=None):
        log = self.folder / f"{self.name}-worker-{len(self.workers)}.log"
        self.workers.append(WorkerProcess(os.environ | self.env | (env or {}), log, role, launcher, flags))
        self.callback(self.workers[-1].kill)
        return self.workers[-1].wait_ready() if wait else self.workers[-1]

    def client(self, **options):
        client = Client(settings=self.settings, **{"timeout": 60} | options)
        self.callback(client.close, confirm=False)  # a test may leave refusals unread, and its workers dead
        return client

    def run(self, *arguments, status=0, input=None):
        """A `faceleaf` command, in this process. Returns click's result, with `.stdout` and `.stderr`."""
        result = CliRunner().invoke(main, list(map(str, arguments)), input, self.env, catch_exceptions=False)
        assert status is None or result.exit_code == status, result.output
        return result

    def store(self):
        return Store.open(self.settings, self.redis)

    def stored(self):
        """What Redis holds: id -> (face, vector)."""
        found = [entry for block in self.store().scan() for entry in zip(block.faces(), block.vectors, strict=True)]
        by_id = {face.id: (face, vector) for face, vector in found}
        assert len(by_id) == len(found), "a face is stored twice"
        return by_id

    def send(self, value, partition=0, topic=None, **options):
        """One record, past the client's checks; to the events by default. Returns (partition, offset), for `after`."""
        value = value if value is None or isinstance(value, bytes) else codec.encode(value)
        sent = self.producer.send(topic or self.topics.events, value, partition=partition, **options).get(60)
        return sent.partition, sent.offset

    def records(self, topic):
        """All that the topic holds now."""
        found, records = self.cluster.topic(topic), []
        starts = {TopicPartition(topic, partition): offset for partition, offset in self.cluster.starts(found).items()}
        ends = self.cluster.ends(found)

        def is_read():
            if all(consumer.position(place) >= ends[place.partition] for place in starts):
                return True
            records.extend(record for run in consumer.poll(0.25).values() for record in run)
            return False

        with read_partitions(self.settings, starts, fetch_wait=0.05) as consumer:
            wait_for(is_read, every=0)
        return records

    def messages(self, topic):
        return [message for record in self.records(topic) for message in codec.decode(record.value).messages]


@contextmanager
def galleries(server_settings, folder):
    """Gives a function that makes galleries with fresh names, and ends them all when it is left."""
    with ExitStack() as stack:

        def new_gallery(**changes):
            settings = server_settings.model_copy(update={"gallery": f"g-{secrets.token_hex(4)}"} | changes)
            return stack.enter_context(Gallery(settings, folder))

        yield new_gallery
