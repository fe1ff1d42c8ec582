from types import SimpleNamespace

from faceleaf.demo import narration
from faceleaf.demo.run import awaited_of_index
from faceleaf.store.rebuild_trigger import DUE_AFTER_REST
from tests.harness import wait_for


def test_a_long_step_says_what_it_waits_for_such_as_a_rebuilds_rest(monkeypatch):
    monkeypatch.setattr(narration, "LONGEST_SILENCE_SECONDS", 0.01)
    narrator = narration.Narrator((said := []).append)
    with narrator.step("Searching", "the worker"):
        wait_for(lambda: said[-1].endswith("s: waiting for the worker"))
        narrator.waiting_for = awaited_of_index(SimpleNamespace(rebuilding=False, rebuild_progress=DUE_AFTER_REST))
        wait_for(lambda: "a worker rests" in said[-1])
    assert said[0] == "Searching"
