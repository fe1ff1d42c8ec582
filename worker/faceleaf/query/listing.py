"""Answers that need no search: pages of people, faces, watches and watchlists, and faces by id."""

from faceleaf.protocol.replies import (
    Face,
    FacesPage,
    ListsPage,
    Match,
    PeoplePage,
    Person,
    StoredFaces,
    Watched,
    WatchedPage,
    Watchlist,
)
from faceleaf.protocol.requests import GetFaces, ListFaces, ListPeople, ListWatched, ListWatchlists
from faceleaf.protocol.words import spelling_of
from faceleaf.query.pages import page_of, position_in, time_and_key_in
from faceleaf.replica.catalog import ByTime, Catalog, Rows
from faceleaf.replica.directory import position_of
from faceleaf.replica.lookup import Ranges
from faceleaf.replica.replica import Replica
from faceleaf.store.records import key_of, vector_checksum


def match_of(face: Face, distance: float, metric: str) -> Match:
    similarity = 1 - distance if metric == "cosine" else None
    return Match(
        face.id, distance, face.person, face.camera, face.seen_at, face.tags, face.ref, face.watchlists, similarity
    )


def people(replica: Replica, request: ListPeople) -> PeoplePage:
    with replica.people_directory() as directory:
        found, total = directory.find(request, position_in(request.cursor))
        entries = (Person(str(each.person), each.faces, list(each.watchlists)) for each in found)
        return PeoplePage(*page_of(entries, request.wanted), total)


def watched(replica: Replica, request: ListWatched) -> WatchedPage:
    with replica.watch_directory() as directory:
        found, total = directory.find(request, position_in(request.cursor))
        entries = (Watched(list(each.watchlists), each.person, each.face_id, each.until or {}) for each in found)
        return WatchedPage(*page_of(entries, request.wanted), total)


def watchlists(replica: Replica, request: ListWatchlists) -> ListsPage:
    with replica.watch_directory() as directory:
        sizes, after = directory.list_sizes, position_in(request.cursor) or ""
        names = [name for name in sizes if request.like is None or spelling_of(name) == spelling_of(request.like)]
        placed = sorted((position_of(name), name) for name in names)
        entries = (Watchlist(name, sizes[name]) for position, name in placed if position > after)
        return ListsPage(*page_of(entries, request.wanted), len(names))


def faces(catalog: Catalog, request: ListFaces) -> FacesPage:
    found = catalog.faces_of(key_of(request.person))
    rows = rows_after(found, request.cursor)[: request.wanted + 1]
    return FacesPage(*page_of(map(catalog.face, rows.tolist()), request.wanted), len(found.rows))


def rows_after(found: ByTime, cursor: str | None) -> Rows:
    return found.rows if cursor is None else found.after(*time_and_key_in(cursor))


def stored(catalog: Catalog, request: GetFaces) -> StoredFaces:
    """Those of the faces that exist, in the order asked."""
    rows = catalog.rows_with("id", Ranges.of_keys(map(key_of, request.ids))).tolist()
    by_id = {face.id: (face, row) for face, row in zip(map(catalog.face, rows), rows, strict=True)}
    found = [by_id[face_id] for face_id in dict.fromkeys(map(str, request.ids)) if face_id in by_id]
    return StoredFaces([face for face, _ in found], [vector_checksum(catalog.texts[row]) for _, row in found])
