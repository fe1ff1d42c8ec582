"""A request is decoded when it is read, and may be answered much later."""

import msgspec
import numpy as np
import pytest

from faceleaf.kafka import Record
from faceleaf.protocol import codec
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.worker.search.decoding import check_vectors, read_job, refused_job


def job_for(gallery):
    value = msgspec.msgpack.encode({"vector": np.ones(gallery.dim, "<f4").tobytes()})
    return read_job(Record("site.search", 0, 0, 0, None, value, []), gallery, faces=0, now=0, age=0)


def test_a_request_that_outlives_its_gallerys_dimension_fails_alone():
    before, after = GallerySettings(dim=16, metric="cosine"), GallerySettings(dim=32, metric="cosine")
    waiting, new = job_for(before), job_for(after)
    check_vectors([waiting, new], after)
    assert (waiting.answers[0].error.code, waiting.open) == ("bad_vector", {})
    assert new.open and new.answers == [None]


@pytest.mark.parametrize("as_json", [False, True])
def test_a_record_that_cannot_wait_is_refused_in_its_own_shape_and_encoding(as_json):
    def refusal(message, wait):
        job = refused_job(Record("site.search", 0, 0, 0, None, codec.encode(message, as_json), []), 100, 1, wait)
        if job is None:
            return None
        assert codec.is_json(job.reply()) == as_json
        answers, is_array = codec.decode(job.reply())
        return [answer["error"]["code"] for answer in answers], is_array

    usual, patient = {"vector": [1, 2]}, {"vector": [1, 2], "timeout_ms": 30_000}
    assert refusal(usual, wait=3.8) is refusal(patient, wait=20) is None
    assert refusal(usual, wait=4) == (["overloaded"], False)
    assert refusal([patient, usual], wait=4) == (["overloaded"] * 2, True)
    assert refusal({"schema": {}, "payload": [patient]}, wait=4) is None
