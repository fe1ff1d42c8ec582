"""From checked requests to their answers."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from faceleaf.errors import FaceleafError, NotFound
from faceleaf.gallery import GallerySettings
from faceleaf.messages import vectors
from faceleaf.messages.replies import Answer, Description, Failure, Reply
from faceleaf.messages.requests import ListFaces, ListPeople, Request, Search
from faceleaf.mirror import listing, search
from faceleaf.mirror.mirror import Mirror
from faceleaf.mirror.search import Floats, Plan

Sampler = Callable[[Floats, Plan], None]


def answer_all(mirror: Mirror, gallery: GallerySettings, requests: Sequence[Request], sample: Sampler) -> list[Answer]:
    """The caller holds one of the mirror's locks. `sample` is shown the searches that relied on the planner."""
    answers: dict[int, Answer] = {}
    batches: dict[Plan, dict[int, bytes]] = defaultdict(dict)
    for place, request in enumerate(requests):
        try:
            if isinstance(request, Search) and request.filter is None and request.by != "person":
                batches[Plan.of(request, gallery)][place] = _query(mirror, request)
            else:
                answers[place] = _answer_one(mirror, gallery, request)
        except FaceleafError as error:
            answers[place] = Failure.of(error)

    for plan, batch in batches.items():
        if not batch:
            continue
        queries = vectors.stack(list(batch.values()), len(next(iter(batch.values()))) // vectors.FLOAT.itemsize)
        try:
            rows, distances = search.nearest(mirror, queries, plan)
        except FaceleafError as error:
            answers |= dict.fromkeys(batch, Failure.of(error))
            continue
        for place, its_rows, its_distances in zip(batch, rows.tolist(), distances.tolist(), strict=True):
            answers[place] = _reply(mirror, plan, its_rows, its_distances)
        if plan.recall == gallery.recall and plan.leaves is None and not plan.exact:
            sample(queries, plan)
    return [answers[place] for place in range(len(requests))]


def _answer_one(mirror: Mirror, gallery: GallerySettings, request: Request) -> Answer:
    if isinstance(request, Search):
        plan = Plan.of(request, gallery)
        query = np.frombuffer(_query(mirror, request), vectors.FLOAT)[None]
        rows, distances = search.nearest_selected(mirror, query, plan, request)
        return _reply(mirror, plan, rows.tolist(), distances.tolist())
    if isinstance(request, ListPeople):
        return listing.people(mirror.catalog, request)
    if isinstance(request, ListFaces):
        return listing.faces(mirror.catalog, request)
    return Description(
        mirror.catalog.faces, mirror.generation.number, gallery.dim, gallery.metric, gallery.model, gallery.max_distance
    )


def _query(mirror: Mirror, request: Search) -> bytes:
    if request.id is None:
        sent: bytes = request.vector
        return sent
    row = mirror.catalog.row_of(str(request.id))
    if row is None or np.isnan(stored := mirror.index.vectors([row])).any():
        raise NotFound(f"no face has the id {request.id!r}")
    return vectors.to_bytes(stored)


def _reply(mirror: Mirror, plan: Plan, rows: list[int], distances: list[float]) -> Reply:
    return Reply(search.matches(mirror.catalog, rows, distances), plan.max_distance, mirror.generation.number)
