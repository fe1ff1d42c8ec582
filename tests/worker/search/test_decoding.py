"""A request is decoded when it is read, and may be answered much later."""

import msgspec
import numpy as np

from faceleaf.kafka import Record
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.worker.search.decoding import check_vectors, read_job


def job_for(gallery):
    value = msgspec.msgpack.encode({"vector": np.ones(gallery.dim, "<f4").tobytes()})
    return read_job(Record("site.search", 0, 0, 0, None, value, []), gallery, faces=0, now=0, age=0)


def test_a_request_that_outlives_its_gallerys_dimension_fails_alone():
    before, after = GallerySettings(dim=16, metric="cosine"), GallerySettings(dim=32, metric="cosine")
    waiting, new = job_for(before), job_for(after)
    check_vectors([waiting, new], after)
    assert (waiting.answers[0].error.code, waiting.open) == ("bad_vector", {})
    assert new.open and new.answers == [None]
