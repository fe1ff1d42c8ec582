"""Listing what the gateway refused of events and sightings in G.rejected, since a camera may not read its answers."""

from collections.abc import Sequence

from faceleaf.errors import FaceleafError
from faceleaf.gateway.keys import Key
from faceleaf.kafka import AckOrError, Producer
from faceleaf.protocol import codec
from faceleaf.protocol.events import Refused
from faceleaf.protocol.gallery import Topics
from faceleaf.telemetry.logs import log

_MOST_LISTED = 100  # of one request, whose every second byte can be a bad event


def list_refused(producer: Producer, topics: Topics, bound_for: str, key: Key, refused: Sequence[Refused]) -> None:
    """Does not wait for Kafka: the sender has the causes in its answer either way."""

    def note(outcome: AckOrError) -> None:
        if isinstance(outcome, FaceleafError):
            log.warning("cannot list rejections", gallery=topics.gallery, cause=str(outcome))

    notices = [each.notice(bound_for, -1, -1, key.name) for each in refused[:_MOST_LISTED]]
    if notices:
        producer.send_together(topics.rejected, 0, [(codec.encode(each, as_json=True), ()) for each in notices], note)
