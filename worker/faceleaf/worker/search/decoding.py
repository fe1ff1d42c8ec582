"""From a record to a job. Whatever can be refused without the gallery's faces is refused here."""

import msgspec

from faceleaf import limits
from faceleaf.errors import BadVector, TooLarge
from faceleaf.kafka import Record
from faceleaf.protocol import codec, fields, vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Failure
from faceleaf.protocol.requests import (
    DEFAULT_TIMEOUT_MS,
    GetFaces,
    Listing,
    Request,
    Search,
    read_request,
)
from faceleaf.query.failures import failure_of
from faceleaf.query.search import reads_most_faces
from faceleaf.worker.search.jobs import Job

_SMALL_MSGPACK_MAPS = range(0x81, 0x90)  # their first bytes
_LONGEST_PLAIN_SEARCH = 4 * limits.MAX_DIM  # too short to hold an array past the limit on nested ones
_decode_search = msgspec.msgpack.Decoder(Search).decode
_OTHER_DIMENSION = Failure.of(BadVector("the gallery was made again with another dimension while the request waited"))


def read_job(record: Record, gallery: GallerySettings, faces: int, now: float, age: float) -> Job:
    """Never raises. `age` is the time that the record spent in Kafka."""
    if request := _plain_search(record.value, gallery):
        job = Job(record, now, [None], {0: request}, sets_freshness=_sets_freshness(request))
        shortest = longest = request.timeout
    else:
        job = _read_any(record, gallery, now)
        job.sets_freshness = any(map(_sets_freshness, job.open.values()))
        timeouts = [request.timeout for request in job.open.values()] or [DEFAULT_TIMEOUT_MS / 1000]
        shortest, longest = min(timeouts), max(timeouts)
        if len(job.open) > 1:
            _check_size(job, gallery, faces)
    job.abandoned_at, job.answer_by = now - age + longest, now - age + _time_to_answer(shortest)
    return job


def check_vectors(jobs: list[Job], gallery: GallerySettings) -> None:
    """For many jobs at once, since NumPy's cost is per call."""
    searches = [
        (job, place, request.vector)
        for job in jobs
        for place, request in job.open.items()
        if isinstance(request, Search) and request.id is None
    ]
    size = gallery.dim * vectors.FLOAT.itemsize
    if outdated := [(job, place) for job, place, vector in searches if len(vector) != size]:
        for job, place in outdated:
            job.settle(place, _OTHER_DIMENSION)
        searches = [entry for entry in searches if len(entry[2]) == size]
    if searches:
        stacked = vectors.stack([vector for _, _, vector in searches], gallery.dim)
        for row, error in vectors.faults(stacked, gallery.metric).items():
            job, place, _ = searches[row]
            job.settle(place, Failure.of(error))


def _sets_freshness(request: Request) -> bool:
    return request.after is not None or request.max_staleness_ms is not None


def _time_to_answer(timeout: float) -> float:
    return timeout - (0.1 if timeout > 1 else timeout / 10)


def _plain_search(value: bytes | None, gallery: GallerySettings) -> Search | None:
    """The usual request in one step: one good search, in msgpack, with a packed vector."""
    if not value or value[0] not in _SMALL_MSGPACK_MAPS or len(value) > _LONGEST_PLAIN_SEARCH:
        return None
    try:
        request = _decode_search(value)
    except Exception:  # `_read_any` finds the cause
        return None
    is_packed = type(request.vector) is bytes and len(request.vector) == gallery.dim * vectors.FLOAT.itemsize
    return request if is_packed and request.op in (None, "search") and gallery.takes_model(request.model) else None


def _read_any(record: Record, gallery: GallerySettings, now: float) -> Job:
    try:
        messages, is_array = codec.decode(record.value)
    except Exception as error:
        return Job(record, now, [failure_of(error)], {})
    job = Job(record, now, [None] * len(messages), {}, is_array)
    for place, message in enumerate(messages):
        try:
            job.open[place] = _checked(read_request(message), gallery)
        except Exception as error:
            job.answers[place] = failure_of(error)
    return job


def _checked(request: Request, gallery: GallerySettings) -> Request:
    if isinstance(request, Search) and request.id is None:
        fields.check_model(request.model, gallery)
        request.vector = vectors.read(request.vector, gallery.dim)
    return request


def _check_size(job: Job, gallery: GallerySettings, faces: int) -> None:
    searches = [request for request in job.open.values() if isinstance(request, Search)]
    scans = sum(reads_most_faces(each, gallery) and not (each.filter and each.filter.person) for each in searches)
    if sum(map(_results, job.open.values())) > limits.MAX_MATCHES:
        job.fail(TooLarge(f"the array asks for over {limits.MAX_MATCHES:,} results in all; split it"))
    elif faces * scans > limits.MAX_COMPARISONS:
        most = max(1, limits.MAX_COMPARISONS // faces)
        job.fail(TooLarge(f"an array may hold {most:,} exact searches at this gallery's size; split it"))


def _results(request: Request) -> int:
    match request:
        case Search():
            return request.wanted
        case Listing():
            return request.limit or limits.MAX_PAGE
        case GetFaces():
            return len(request.ids)
    return 0
