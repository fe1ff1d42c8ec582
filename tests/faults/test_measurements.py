"""Figures that need an idle machine. They run only with `--measure`, and `-s` shows them."""

import time

import numpy as np
import pytest

from tests.harness import KAFKA_CLIENTS, random_faces, wait_for
from tests.worker.search.caller import Caller, code

DIM = 128
FACES = random_faces(50_000, DIM)
IDLE_CLIENTS = 50


@pytest.fixture(scope="module")
def gallery(request, new_module_gallery):
    if not request.config.getoption("--measure"):
        pytest.skip("needs --measure")
    gallery = new_module_gallery().create(DIM, partitions=1, rebuild_fraction=100)
    gallery.serve()
    return gallery


@pytest.mark.parametrize("kafka_client", KAFKA_CLIENTS)
def test_fifty_idle_clients(gallery, new_gallery, kafka_client):
    """Each has written, read its rejections and searched, so all its connections are open."""
    user = new_gallery(gallery=gallery.name, kafka_client=kafka_client)
    for client in [user.client() for _ in range(IDLE_CLIENTS)]:
        client.upsert("idle", FACES[0])
        assert client.sync() == [] and client.search(FACES[0]).matches
    time.sleep(5)
    seconds, before = 30, time.process_time()
    time.sleep(seconds)
    print(f"\n{IDLE_CLIENTS} idle clients on {kafka_client}: {(time.process_time() - before) / seconds:.1%} of a core")
    assert client.search(FACES[0]).matches


@pytest.fixture(scope="module")
def filled(gallery):
    client = gallery.client()
    client.publish({"id": row, "vector": face} for row, face in enumerate(FACES))
    client.sync()
    store = gallery.store()
    wait_for(lambda: not store.generations.is_leased(), seconds=240)
    gallery.run("rebuild")
    wait_for(lambda: client.describe().generation == store.head().generation, seconds=240)
    return gallery


@pytest.mark.parametrize(
    ("kind", "searches", "options"),
    [("single searches", 1, {}), ("arrays of 16", 16, {}), ("arrays of 16 exact searches", 16, {"exact": True})],
)
def test_overload(filled, kind, searches, options):
    timeout, seconds = 2, 10

    def request(timeout):
        array = [{"vector": face.tobytes(), "timeout_ms": 1000 * timeout, **options} for face in FACES[:searches] + 1]
        return array if searches > 1 else array[0]

    with Caller(filled) as caller:
        burst = [caller.send(request(60)) for _ in range(100 if options else 4000 // searches)]
        assert not any(code(answer) for ticket in burst for answer in np.atleast_1d(caller.reply(ticket)))
        capacity = len(burst) / np.ptp([caller.replied_at[ticket] for ticket in burst])
        for times in (5, 7):
            tickets = caller.send_steadily(request(timeout), times * capacity, seconds)
            time.sleep(timeout)
            assert code(caller.ask({"op": "describe"})) is None
            sent = [caller.sent_at[ticket] for ticket in tickets]
            took = {None: [], "overloaded": []}
            for ticket in filter(caller.replied_at.__contains__, tickets):
                outcome = code(np.atleast_1d(caller.reply(ticket))[-1])
                if outcome or caller.replied_at[ticket] <= max(sent):  # the backlog's last answers would flatter it
                    took[outcome].append(caller.replied_at[ticket] - caller.sent_at[ticket])
            unanswered = len(set(tickets) - caller.replied_at.keys())
            print(
                f"\n{kind}, capacity {capacity:,.0f}/s, sent {len(sent) / np.ptp(sent) / capacity:.1f}× that:",
                f"{sum(each < timeout for each in took[None]) / np.ptp(sent) / capacity:.0%} of capacity in time;",
                f"{len(took['overloaded']):,} refused, in a median of {np.median(took['overloaded']):.2f} s;",
                f"{unanswered:,} of {len(sent):,} got no reply",
            )
