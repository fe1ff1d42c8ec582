"""When a worker gives up on a partition's unread requests."""

from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.lag import Lag


def verdicts(ages, timeout=5, others_timeout=None):
    """A batch is read every 0.1 s. Some of it is turned away, and with `others_timeout` some is admitted."""
    lag = Lag()

    def batch(now, age, timeout):
        return [Job(None, now, [None], {}, abandoned_at=now - age + timeout)] if timeout else []

    return [
        lag.is_hopeless(age, batch(step / 10, age, others_timeout), batch(step / 10, age, timeout))
        for step, age in enumerate(ages)
    ]


GROWING = [0.07 * step for step in range(60)]


def test_a_flood_is_skipped_once_the_lag_has_grown_by_a_quarter_of_its_timeout():
    assert verdicts(GROWING, others_timeout=5).index(True) == verdicts(GROWING).index(True) == 18


def test_a_backlog_that_shrinks_is_read_however_old_it_is():
    assert not any(verdicts(GROWING[::-1], others_timeout=5))


def test_impatient_requests_never_cost_patient_ones_their_place():
    assert not any(verdicts(GROWING, timeout=0.5, others_timeout=60))


def test_a_tiny_timeout_does_not_make_jitter_look_like_lag():
    assert not any(verdicts([0.002, 0.3, 0.01, 0.4], timeout=0.001))
