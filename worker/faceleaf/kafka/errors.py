"""What can go wrong with Kafka, the same on both back ends."""

from collections.abc import Iterable

from faceleaf.errors import FaceleafError, SetupError, TooLarge, Unavailable
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings


class KafkaFailure(Unavailable):
    """Kafka could not be reached, or did not answer in time. Worth retrying, unlike its subclasses."""

    topics: frozenset[str] = frozenset()  # a consumer cannot read these, but can go on with its others


class Denied(KafkaFailure):
    """Authentication failed, or the ACLs forbid it."""


class Refused(KafkaFailure):
    """The broker will not do this, such as for an invalid setting or by a policy. The message has its words."""


class OffsetOutOfRange(KafkaFailure):
    """A consumer's next offset is not in its partition: retention removed it, or the topic was made again."""


class MissingTopic(SetupError):
    pass


def is_final(error: FaceleafError) -> bool:
    """Whether the same call will fail again until someone changes something."""
    return isinstance(error, Denied | Refused | OffsetOutOfRange | MissingTopic | TooLarge)


def in_topics(error: FaceleafError, topics: Iterable[str]) -> FaceleafError:
    if isinstance(error, KafkaFailure):
        error.topics = frozenset(topics)
    return error


def failed(settings: Settings, cause: object) -> KafkaFailure:
    return KafkaFailure(f"Kafka at {settings.kafka} failed: {cause}")


def cannot_connect(settings: Settings, cause: object, kind: type[KafkaFailure] = KafkaFailure) -> KafkaFailure:
    way_out = "check FACELEAF_KAFKA or --config, and the security settings"
    return kind(f"cannot connect to Kafka at {settings.kafka} ({cause}); {way_out}")


def denied(cause: object) -> Denied:
    way_out = "`faceleaf create --print-topics` lists the ACLs, and `faceleaf grant` sets them"
    return Denied(f"Kafka denied access ({cause}); {way_out}")


def refused(cause: object) -> Refused:
    return Refused(f"Kafka refused: {cause}")


def too_large(cause: object) -> TooLarge:
    return TooLarge(f"the record is larger than Kafka takes ({cause}); see the topic's max.message.bytes")


def out_of_range(cause: object) -> OffsetOutOfRange:
    return OffsetOutOfRange(f"Kafka no longer holds the next record to read ({cause})")


def missing_topic(settings: Settings, name: str) -> MissingTopic:
    way_out = "check the gallery's name, or run `faceleaf create`"
    if name == Topics(settings.gallery).events:
        way_out += ". If it was deleted, run `faceleaf reattach` after that"
    return MissingTopic(f"Kafka has no topic {name}; {way_out}")
