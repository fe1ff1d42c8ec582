"""What a job costs in time and in memory, roughly. The unit of time is one plain search."""

from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.requests import Filter, GetFaces, Listing, Request, Search
from faceleaf.query.search import MANY_LEAVES, reads_most_faces
from faceleaf.query.selection import Selection
from faceleaf.replica.replica import Replica
from faceleaf.worker.search.jobs import Job

BATCH_COST = 64  # of a full batch at the least, since the index scans that many searches at once
LONG_SCAN = 257  # from this cost on, a job would hold up the consumer's thread for too long
SCANS_A_BATCH = 16  # they read the vectors once, so they cost little more than one does
_FEW_FACES = 20_000  # comparing a query with so many in memory is quick
_FEW_FETCHED = 300  # and so is reading so many from Redis, under a memory budget
_MANY_FACES, _MANY_PEOPLE = 100, 20  # asked of one search; each person can cost a round of it
_LONG_FILTER = 16  # values


def time_cost(job: Job, gallery: GallerySettings, replica: Replica | None) -> int:
    """It stops counting at `LONG_SCAN`."""
    cost = 0
    for request in job.open.values():
        if (cost := cost + request_cost(request, gallery, replica)) >= LONG_SCAN:
            break
    return cost


def cost_in_batch(request: Request, gallery: GallerySettings, replica: Replica | None) -> int:
    """Scans of the whole gallery share most of their work."""
    if isinstance(request, Search) and not request.filter and reads_most_faces(request, gallery):
        return max(BATCH_COST // SCANS_A_BATCH, request.wanted // 4)
    return request_cost(request, gallery, replica)


def memory_cost(job: Job) -> int:
    """In bytes. A decoded request can take fifty times its size on the wire."""
    record = job.record
    size = 2 * len(record.value or b"") + len(record.key or b"") + 512 * (1 + len(job.answers))
    for name, value in record.headers:
        size += 100 + len(name) + len(value or b"")
    for request in job.open.values():
        size += 100 * _entries(request)
    return size


def request_cost(request: Request, gallery: GallerySettings, replica: Replica | None) -> int:
    """The gallery's recall counts as the request's own would, and a scan costs by the faces that it compares."""
    if replica is None or not isinstance(request, Search):
        return LONG_SCAN if isinstance(request, Listing) else 1 + _entries(request)
    wanted, by_person, scans = request.wanted, request.by == "person", reads_most_faces(request, gallery)
    if not (scans or by_person or request.filter or request.leaves or wanted > _MANY_FACES):
        return 1 + wanted // 32
    wants_many = wanted > (_MANY_PEOPLE if by_person else _MANY_FACES)
    if replica.catalog.faces > _FEW_FACES and (wants_many or _values(request.filter) > _LONG_FILTER):
        return LONG_SCAN
    if scans and not _compares_few(request.filter, replica):
        return LONG_SCAN
    selecting = 4 + wanted // 4 if by_person else 4 if request.filter or scans else 0
    return 1 + wanted // 32 + min(request.leaves or 0, MANY_LEAVES) // 128 + selecting


def _compares_few(wanted: Filter | None, replica: Replica) -> bool:
    keeps_vectors = replica.index.keeps_vectors
    if keeps_vectors and replica.catalog.faces <= _FEW_FACES:
        return True
    if wanted is None:
        return False
    with replica.quick:
        passing = Selection(replica.catalog, wanted, named_only=False).most
    return passing <= (_FEW_FACES if keeps_vectors else _FEW_FETCHED)


def _entries(request: Request) -> int:
    after = len(request.after) if request.after else 0
    if isinstance(request, Search):
        return after + _values(request.filter) if request.filter else after
    return after + len(request.ids) if isinstance(request, GetFaces) else after


def _values(wanted: Filter | None) -> int:
    return len(wanted.camera or ()) + len(wanted.person or ()) + len(wanted.tags or ()) if wanted else 0
