"""Faults in a seeded random order, under traffic that never pauses. `--long SECONDS` asks for it."""

import random
import time
from collections import Counter
from functools import partial

import pytest

from faceleaf.local import KafkaServer
from tests.faults.rig import faults


def menu(rng, kafka):
    """Each kind of fault, with its details drawn afresh."""
    return {
        "worker killed": partial(faults.kill_worker, step=rng.choice(faults.WRITE_STEPS)),
        "worker paused": partial(faults.pause_worker, step=rng.choice(faults.WRITE_STEPS)),
        "worker joined and another left": faults.join_and_leave,
        "Redis lost its last writes": partial(faults.roll_back, node=rng.randrange(3)),
        "Redis flushed": partial(faults.flush, node=rng.randrange(3)),
        "Redis full": faults.fill,
        "worker cut off from Redis": partial(faults.cut_off, trim_log=rng.random() < 0.5),
        "Redis's reply lost": partial(faults.lose_reply, kind=rng.choice([b"u", b"d", b"l"])),
        "broker restarted": partial(faults.restart_broker, kafka=kafka, how=rng.choice(["stop", "kill"])),
        "builder ended": partial(
            faults.end_builder, step=rng.choice(["placed", "publishing"]), action=rng.choice(["die", "starve"])
        ),
        "builder paused": faults.pause_builder,
        "builders raced": faults.race_builders,
        "index damaged": faults.damage_index,
    }


@pytest.mark.timeout(0)
def test_random_faults(request, tmp_path, capsys):
    if not (seconds := request.config.getoption("--long")):
        pytest.skip("needs --long SECONDS")
    rng, fired, deck = random.Random(request.config.getoption("--seed")), Counter(), []
    kafka = KafkaServer(tmp_path / "kafka").start()
    request.addfinalizer(kafka.stop)
    fleet = request.getfixturevalue("new_fleet")(kafka=kafka, ballast=5000).start()

    started = time.monotonic()
    while time.monotonic() < started + seconds:
        with fleet.under_traffic():
            for _ in range(2):  # the second meets a fleet that is still recovering from the first
                choices = menu(rng, kafka)
                deck = deck or rng.sample(list(choices), len(choices))
                print(f"{time.monotonic() - started:5.0f} s  {deck[-1]}")
                for worker in fleet.workers:
                    worker.wait_ready()
                choices[deck[-1]](fleet)
                fired[deck.pop()] += 1
        fleet.verify_index()

    with capsys.disabled():
        print(f"\n{time.monotonic() - started:.0f} s, {fired.total()} faults: {dict(fired)}")
        print(f"events by op, and searches by outcome: {dict(fleet.traffic.counts)}")
