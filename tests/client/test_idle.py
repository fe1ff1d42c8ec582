"""A client whose threads have gone to rest."""

import time

from faceleaf.client import requester
from faceleaf.errors import Timeout


def test_a_request_after_a_rest_times_out_without_waiting_for_the_idle_poll(new_gallery, monkeypatch):
    monkeypatch.setattr(requester, "_IDLE_AFTER_SECONDS", 0)
    monkeypatch.setattr(requester, "_IDLE_POLL_SECONDS", 40)
    client = new_gallery().create(partitions=1).client(timeout=0.1)
    for _ in range(2):
        assert isinstance(client.submit([1] * 16).exception(timeout=20), Timeout)
        time.sleep(0.5)


def test_a_reply_after_a_rest_is_read_without_waiting_for_the_idle_poll(new_gallery, monkeypatch):
    monkeypatch.setattr(requester, "_IDLE_AFTER_SECONDS", 0)
    monkeypatch.setattr(requester, "_IDLE_POLL_SECONDS", 600)
    gallery = new_gallery().create(partitions=1)
    gallery.serve()
    client = gallery.client()
    for _ in range(3):
        assert client.search([1] * 16).matches == []
        time.sleep(0.5)
