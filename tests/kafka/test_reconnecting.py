"""The retries of `Cluster`, on a clock of the test's own."""

from types import SimpleNamespace

import pytest

from faceleaf.kafka import KafkaFailure, reconnecting, timeouts

NOTICED_AFTER = 12  # seconds, at most, until stock brokers stop naming a frozen one


class Connection:
    def close(self):
        pass


@pytest.fixture
def clock(monkeypatch):
    def sleep(seconds):
        clock.now += seconds

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, sleep=sleep)
    monkeypatch.setattr(reconnecting, "time", clock)
    return clock


def call_while_silent(clock, until):
    def ask(_):
        if clock.now <= until:
            clock.sleep(timeouts.REQUEST)
            raise KafkaFailure("no answer")
        return "answered"

    return reconnecting.Reconnecting(Connection).call(ask)


def test_a_call_succeeds_though_every_early_attempt_goes_to_a_frozen_broker(clock):
    assert call_while_silent(clock, until=NOTICED_AFTER) == "answered"


def test_a_call_ends_if_no_broker_answers(clock):
    with pytest.raises(KafkaFailure, match="no answer"):
        call_while_silent(clock, until=1000)
    assert clock.now <= timeouts.CALL + timeouts.REQUEST
