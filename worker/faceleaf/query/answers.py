"""From checked requests to their answers: plan, search in batches, and build the replies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from faceleaf.errors import FaceleafError
from faceleaf.protocol import vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Answer, Description, Reply
from faceleaf.protocol.requests import (
    GetFaces,
    ListFaces,
    ListPeople,
    ListVisits,
    ListWatched,
    ListWatchlists,
    Request,
    Search,
)
from faceleaf.query import listing, search
from faceleaf.query.failures import failure_of
from faceleaf.query.filtered import Ranked, nearest_filtered
from faceleaf.query.search import Floats, Plan
from faceleaf.query.visits import visits
from faceleaf.replica.replica import Replica

Sampler = Callable[[Floats, Plan, Search | None], None]  # the request, if it narrows the search


def answer_all(
    replica: Replica, gallery: GallerySettings, requests: Sequence[Request], sample: Sampler
) -> list[Answer]:
    """Never raises: a request that fails gets an error of its own. The caller holds one of the replica's locks.

    `sample` is shown the searches that relied on the planner.
    """
    answers: dict[int, Answer] = {}
    batches: dict[tuple[Plan, bool], dict[int, Search]] = defaultdict(dict)
    queries: dict[int, bytes] = {}
    for place, request in enumerate(requests):
        try:
            if isinstance(request, Search):
                queries[place] = search.query_vector(replica, request)
                is_filtered = request.filter is not None or request.by == "person"
                batches[Plan.of(request, gallery), is_filtered][place] = request
            else:
                answers[place] = _look_up(replica, gallery, request)
        except Exception as error:
            answers[place] = failure_of(error)

    work = list(batches.items())
    while work:
        (plan, is_filtered), batch = work.pop()
        try:
            stacked = vectors.stack([queries[place] for place in batch], gallery.dim)
            replies = _search(replica, gallery, stacked, plan, list(batch.values()) if is_filtered else None, sample)
            answers.update(zip(batch, replies, strict=True))
        except Exception as error:
            if isinstance(error, FaceleafError) or len(batch) == 1:
                answers |= dict.fromkeys(batch, failure_of(error))
            else:  # search them one by one, to find which is to blame
                work += [((plan, is_filtered), {place: request}) for place, request in batch.items()]
    return [answers[place] for place in range(len(requests))]


def _search(
    replica: Replica,
    gallery: GallerySettings,
    queries: Floats,
    plan: Plan,
    filtered: Sequence[Search] | None,
    sample: Sampler,
) -> list[Reply]:
    found: Iterable[Ranked]
    if filtered:
        found = nearest_filtered(replica, queries, plan, filtered)
    else:
        all_rows, all_distances = search.nearest(replica, queries, plan)
        found = zip(all_rows.tolist(), all_distances.tolist(), strict=True)
    catalog, metric, generation = replica.catalog, gallery.metric, replica.generation.number
    similarity = search.min_similarity(plan.max_distance, metric)
    replies = [
        Reply(search.matches(catalog, rows, distances, metric), plan.max_distance, generation, 0.0, similarity)
        for rows, distances in found
    ]
    if plan.recall == gallery.recall and plan.leaves is None and not plan.exact:
        sample(queries[:1] if filtered else queries, plan, filtered[0] if filtered else None)
    return replies


def _look_up(replica: Replica, gallery: GallerySettings, request: Request) -> Answer:
    match request:
        case ListPeople():
            return listing.people(replica, request)
        case ListFaces():
            return listing.faces(replica.catalog, request)
        case ListWatched():
            return listing.watched(replica, request)
        case ListWatchlists():
            return listing.watchlists(replica, request)
        case ListVisits():
            return visits(replica, gallery, request)
        case GetFaces():
            return listing.stored(replica.catalog, request)
    return Description(
        faces=replica.catalog.faces,
        generation=replica.generation.number,
        dim=gallery.dim,
        metric=gallery.metric,
        model=gallery.model,
        max_distance=gallery.max_distance,
        min_similarity=search.min_similarity(gallery.max_distance, gallery.metric),
        thumbnails=gallery.thumbnails,
        index_holds_erased=replica.index_holds_erased,
    )
