"""What the service tests and benchmarks share: a gallery on real servers, and its workers as real processes."""

from tests.harness.gallery import Gallery, galleries, random_faces
from tests.harness.signals import freeze
from tests.harness.waiting import wait_for
from tests.harness.worker import WorkerProcess

KAFKA_CLIENTS = ("librdkafka", "kafka-python")

__all__ = ["KAFKA_CLIENTS", "Gallery", "WorkerProcess", "freeze", "galleries", "random_faces", "wait_for"]
