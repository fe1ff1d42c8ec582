import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from faceleaf.errors import Unavailable
from faceleaf.local import KafkaServer
from tests.local.processes import eventually


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        yield server


def create_topic(kafka, name, config):
    admin = AdminClient({"bootstrap.servers": kafka.bootstrap})
    admin.create_topics([NewTopic(name, 1, config=config)])[name].result()


def test_only_committed_transactions_are_read_after_a_kill(kafka):
    create_topic(kafka, "events", {})
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": "t"})
    producer.init_transactions(60)
    for value, end in [(b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce("events", value)
        assert producer.flush(60) == 0
        end(60)

    kafka.kill()
    kafka.start()

    consumer = Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": "g", "isolation.level": "read_committed"})
    consumer.assign([TopicPartition("events", 0, 0)])
    assert consumer.poll(60).value() == b"committed"
    consumer.close()


def test_retention_removes_expired_records_from_the_disk(kafka):
    def on_disk():
        try:
            return any(b"expired face" in path.read_bytes() for path in kafka.directory.glob("data/brief-0/*.log*"))
        except FileNotFoundError:  # renamed under us on its way out
            return True

    create_topic(kafka, "brief", {"retention.ms": "500"})
    producer = Producer({"bootstrap.servers": kafka.bootstrap})
    producer.produce("brief", b"expired face")
    assert producer.flush(60) == 0
    assert on_disk()
    eventually(lambda: not on_disk(), seconds=20)


def test_a_bad_property_is_named(tmp_path):
    with pytest.raises(Unavailable, match=r"Kafka exited with status 1: .*num\.io\.threads"):
        KafkaServer(tmp_path, properties={"num.io.threads": "many"}).start()
