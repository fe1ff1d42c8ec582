"""Every operation of the clients, written once as a coroutine.

`AsyncClient` inherits them, and `Client` has one line for each. They await only what `waiting` offers, never asyncio.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack
from weakref import WeakSet

from msgspec.structs import astuple
from numpy.typing import ArrayLike

from faceleaf import limits
from faceleaf.client import shutdown
from faceleaf.client.arguments import (
    FaceFields,
    HistoryFilter,
    Name,
    NameOptions,
    RequestOptions,
    RuleFields,
    SearchOptions,
    Time,
    UpdateFields,
    Verification,
    VerifyOptions,
    VisitOptions,
    plain,
)
from faceleaf.client.callers import separate_caller
from faceleaf.client.core import Core
from faceleaf.client.feeds import Feed, Message, Tail
from faceleaf.client.reads import Reads
from faceleaf.client.refusals import refusal_error
from faceleaf.client.waiting import off_loop
from faceleaf.client.writes import OnRefused, Writes
from faceleaf.errors import BadField, FaceleafError, NotFound, TooLarge
from faceleaf.late_imports import import_lock
from faceleaf.protocol.alerts import Alert, Exclusion
from faceleaf.protocol.events import Rejection, VerdictName
from faceleaf.protocol.fields import milliseconds
from faceleaf.protocol.fields import name as checked_name
from faceleaf.protocol.replies import (
    Description,
    Face,
    FacesPage,
    ListsPage,
    Match,
    PeoplePage,
    Person,
    Reply,
    StoredFaces,
    VisitsPage,
    Watched,
    WatchedPage,
    Watchlist,
)
from faceleaf.protocol.requests import DEFAULT_TIMEOUT_MS
from faceleaf.protocol.rules import AddedRule, RuleState
from faceleaf.settings import Settings

if TYPE_CHECKING:
    from faceleaf.store.history import History, Page

_LONGEST_WAIT = limits.LONGEST_WAIT_MS / 1000
_LISTS_SECONDS = 5  # that a new rule waits for a worker to say which lists there are


class Operations:
    """What `Client` and `AsyncClient` can do."""

    def __init__(
        self,
        kafka: str | None = None,
        gallery: str | None = None,
        *,
        model: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_MS / 1000,
        max_staleness_ms: float | None = None,
        config: str | Path | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.settings = settings or Settings.load(Path(config) if config else None, kafka=kafka, gallery=gallery)
        self._model, self._timeout, self._max_staleness_ms = model, timeout, max_staleness_ms
        self._prepare()
        shutdown.catch_sigterm()

    def _prepare(self) -> None:
        """Makes new parts, which connect on first use."""
        core, feeds = Core(self.settings), WeakSet[Feed[Any]]()
        writes = Writes(core, self._model, lambda seconds: reads.probe(seconds))
        reads: Reads = Reads(core, writes, self._model, self._timeout, self._max_staleness_ms)
        self._core, self._writes, self._reads, self._feeds = core, writes, reads, feeds

        def close_feeds() -> None:
            for feed in list(feeds):
                feed.close()

        core.on_close(close_feeds)

    async def close(self, confirm: bool = True) -> None:
        """Waits until every write has taken effect, and raises any failure or refusal that nobody was told of.

        With no worker, or no right to read rejections, it warns instead. Without `confirm` it only waits for Kafka.
        """
        await self._writes.close(confirm)

    # Writing

    async def upsert(self, id: Name, vector: ArrayLike, **fields: Unpack[FaceFields]) -> None:
        """Add a face, or replace its vector and fields. A name or watch that it was given since then stays."""
        await self._writes.write({"id": id, "vector": vector, **fields})

    async def update(self, id: Name, *, clear: Sequence[str] | None = None, **fields: Unpack[UpdateFields]) -> None:
        """Change these fields of a stored face, and remove those that `clear` names."""
        await self._writes.write({"op": "update", "id": id, "clear": clear, **fields})

    async def delete(self, id: Name) -> None:
        await self._writes.write({"op": "delete", "id": id})

    async def label(self, id: Name, person: Name | None) -> None:
        await self._writes.write({"op": "label", "id": id, "person": person})

    async def rename(self, person: Name, to: Name) -> None:
        """Rename a person, or merge them into one who exists. Their watches go along."""
        await self._writes.write({"op": "rename", "person": person, "to": to})

    async def watch(
        self,
        id: Name | None = None,
        watchlist: str = "default",
        *,
        person: Name | None = None,
        until: Time | None = None,
    ) -> None:
        """Put a person on a watchlist, by name or by one of their faces. At `until`, the watch ends by itself."""
        await self._writes.write({"op": "watch", **_face_or_person(id, person), "watchlist": watchlist, "until": until})

    async def unwatch(
        self, id: Name | None = None, watchlist: str | None = None, *, person: Name | None = None
    ) -> None:
        """Take a person off this list, or off all."""
        await self._writes.write({"op": "unwatch", **_face_or_person(id, person), "watchlist": watchlist})

    async def erase(self, person: Name) -> None:
        """Erases what is on record as this person's. `faceleaf.jobs.erasure` also finds what only looks like them.

        Waits for Kafka's acknowledgement, so that whatever is written next, by anyone, comes after it.
        """
        await self._writes.write({"op": "erase", "person": person})
        await self._writes.events.let_clock_pass()
        self._writes.raise_own_failures()

    async def verdict(
        self,
        alert_id: str,
        verdict: VerdictName | None,
        *,
        note: str | None = None,
        by: str | None = None,
        add_face: bool = False,
    ) -> None:
        """Mark an alert, or with None take its verdict back. An exclusion or a new face follows a moment later."""
        given = {"alert_id": alert_id, "verdict": verdict, "note": note, "by": by, "add_face": add_face or None}
        await self._writes.write({"op": "verdict", **given})

    async def forget(self, alert_id: str) -> None:
        """Remove an alert's exclusion for good, with the sighting's vector and picture."""
        await self._writes.write({"op": "forget", "alert_id": alert_id})

    async def publish(
        self, events: Iterable[Mapping[str, Any]], *, paced: bool = True, on_refused: OnRefused | None = None
    ) -> None:
        """Send many events, as dicts of the protocol's fields, no faster than the workers apply them.

        A bad event raises, once those before it are sent. With `on_refused` it goes there, and the others are sent.
        """
        await self._writes.publish(events, paced, on_refused)

    async def sight(self, id: Name, vector: ArrayLike, **fields: Unpack[FaceFields]) -> None:
        """Have a face checked against the watchlists, without storing it."""
        await self._writes.write({"id": id, "vector": vector, **fields}, is_sighting=True)

    async def heartbeat(
        self,
        camera: Name,
        state: Literal["up", "down", "stopped"] = "up",
        *,
        lag_ms: float | None = None,
        last_face_at: Time | None = None,
        cause: str | None = None,
    ) -> None:
        """Say how a camera is. One that has sent none for 30 s is silent, unless it said that it has stopped."""
        beat = {"camera": camera, "state": state, "lag_ms": lag_ms, "last_face_at": last_face_at, "cause": cause}
        await self._writes.write({"op": "heartbeat", **beat}, is_sighting=True)

    async def check(self, event: Mapping[str, Any]) -> None:
        """Raises what sending this event would raise at the call, and sends nothing."""
        await self._writes.checks.checked(event)

    # Waiting for writes

    async def flush(self) -> list[tuple[int, int]]:
        """Wait until Kafka holds every write so far. The result is an `after` for other clients."""
        return await self._writes.flush()

    async def sync(self, timeout: float = _LONGEST_WAIT) -> list[Rejection]:
        """Wait until every write so far has taken effect. Returns those refused since the last call."""
        return await self._writes.sync(lambda: self.describe(timeout))

    async def refused(self) -> list[Rejection]:
        """What `sync` returns, as far as the workers have come. It waits for none."""
        return await self._writes.refused()

    async def apply(self, events: Iterable[Mapping[str, Any]], timeout: float = _LONGEST_WAIT) -> None:
        """Send events and wait until they have taken effect. Raises if one of them was refused."""
        with self.separately():
            await self.publish(events)
            if rejections := await self.sync(timeout):
                raise refusal_error(rejections)

    def separately(self) -> AbstractContextManager[None]:
        """Inside this block, `flush` and `sync` report on the block's own writes alone."""
        return separate_caller()

    async def catch_up(self) -> None:
        """From now on, requests also see all that other clients have written so far."""
        self._writes.events.include(await off_loop(self._core.ends, self._core.topics.events))

    # Reading

    async def search(self, vector: ArrayLike | None = None, **options: Unpack[SearchOptions]) -> Reply:
        return await self._reads.ask({"vector": vector, **options}, Reply)

    async def search_many(self, vectors: Iterable[ArrayLike], **options: Unpack[SearchOptions]) -> list[Reply]:
        """One reply for each vector, in order. Raises the first error."""
        return await self._reads.search_each([{"vector": vector, **options} for vector in vectors])

    async def search_stored(self, ids: Iterable[Name], **options: Unpack[SearchOptions]) -> list[Reply]:
        """The same for stored faces."""
        return await self._reads.search_each([{**options, "id": id} for id in ids])

    async def verify(self, person: Name, vector: ArrayLike, **options: Unpack[VerifyOptions]) -> Verification:
        """Is this that person's face? It is compared exactly with each of theirs. An unknown person is `NotFound`."""
        search = {**options, "vector": vector, "filter": {"person": [person]}, "k": 1, "exact": True}
        within, at_any_distance = await self._reads.search_each(
            [search, search | {"max_distance": inf, "min_similarity": None}]
        )
        if not (matches := within.matches or at_any_distance.matches):
            raise NotFound(
                f"no face has the name {person!r}; names must match exactly, as `faceleaf people` lists them"
            )
        if within.max_distance is None or within.max_distance == inf:
            raise BadField("the gallery has no threshold to verify by; give one, or run `faceleaf calibrate`")
        nearest = matches[0]
        return Verification(
            verified=bool(within.matches),
            person=nearest.person or str(person),
            id=nearest.id,
            distance=nearest.distance,
            similarity=nearest.similarity,
            max_distance=within.max_distance,
            min_similarity=within.min_similarity,
        )

    async def describe(self, timeout: float | None = None, *, max_staleness_ms: float | None = None) -> Description:
        request = {"op": "describe", "timeout": timeout, "max_staleness_ms": max_staleness_ms}
        return await self._reads.ask(request, Description)

    async def people(self, prefix: str | None = None, **options: Unpack[NameOptions]) -> list[Person]:
        """Every named person with a count of faces, in alphabetical order."""
        pages = await self._reads.pages({"op": "people", "prefix": prefix, **options}, PeoplePage)
        return [person for page in pages for person in page.people]

    async def person(self, person: Name, **options: Unpack[RequestOptions]) -> Person:
        """How many faces have this name, and its watchlists. A watch outlives the last face."""
        checked = checked_name(person, "person")
        page = await self._reads.ask({"op": "faces", "person": checked, "limit": 1, **options}, FacesPage)
        if page.faces:
            return Person(checked, page.total, page.faces[0].watchlists)
        watched = await self.watchlists(like=checked, **options)
        return Person(checked, 0, next((each.watchlists for each in watched if each.person == checked), []))

    async def faces(self, person: Name, **options: Unpack[RequestOptions]) -> list[Face]:
        """A person's faces, by id."""
        pages = await self._reads.pages({"op": "faces", "person": person, **options}, FacesPage)
        by_id = {face.id: face for page in pages for face in page.faces}  # one whose time changes may come twice
        return [by_id[face_id] for face_id in sorted(by_id)]

    async def watchlists(self, **options: Unpack[NameOptions]) -> list[Watched]:
        """The watched faces without a name, by id, and then the watched people, in alphabetical order."""
        pages = await self._reads.pages({"op": "watchlists", **options}, WatchedPage)
        return [each for page in pages for each in page.watched]

    async def lists(self, **options: Unpack[RequestOptions]) -> list[Watchlist]:
        """Each watchlist's name and size, in alphabetical order."""
        return [each for page in await self._reads.pages({"op": "lists", **options}, ListsPage) for each in page.lists]

    async def visits(self, person: Name | None = None, **options: Unpack[VisitOptions]) -> list[Match]:
        """The stored camera faces that match a person, a `vector` or a stored `id`, named or not, newest first."""
        pages = await self._reads.pages({"op": "visits", "person": person, **options}, VisitsPage)
        return [visit for page in pages for visit in page.visits]

    async def stored(self, ids: Iterable[Name], **options: Unpack[RequestOptions]) -> dict[str, tuple[Face, int]]:
        """Those of these faces that exist, by id, each with a checksum of its vector."""
        left, found, size = list(ids), dict[str, tuple[Face, int]](), limits.MAX_PAGE
        first = 0
        while part := left[first : first + size]:
            try:
                reply = await self._reads.ask({"op": "get", "ids": part, **options}, StoredFaces)
            except TooLarge:  # for one record
                if not (size := len(part) // 2):
                    raise
                continue
            found.update(
                (face.id, (face, checksum)) for face, checksum in zip(reply.faces, reply.checksums, strict=True)
            )
            first += len(part)
        return found

    # Alert rules. They are gallery settings, so these need Redis too, and load its library when first used.

    async def rules(self) -> list[RuleState]:
        """Each with its state, its threshold, and the share of its alerts that were marked wrong."""
        with import_lock:
            from faceleaf.client import rules

        return await off_loop(lambda: rules.states(self._core.store()))

    async def add_rule(self, name: str, **fields: Unpack[RuleFields]) -> AddedRule:
        """Add a rule, or replace the one of that name. The result's `warnings` say why it may not do what was meant."""
        with import_lock:
            from faceleaf.client import rules

        options, cluster = {"name": name, **fields}, await off_loop(self._core.cluster)
        rule = await off_loop(lambda: rules.add(cluster, self._core.store(), options))
        try:
            pages = await self._reads.pages({"op": "lists", "timeout": _LISTS_SECONDS}, ListsPage)
            watchlists = {each.name for page in pages for each in page.lists}
        except FaceleafError:
            watchlists = None
        return await off_loop(lambda: rules.report(self._core.store(), rule, watchlists))

    async def remove_rule(self, name: str) -> None:
        with import_lock:
            from faceleaf.client import rules

        await off_loop(lambda: rules.remove(self._core.cluster(), self._core.store(), name))

    # The history. These read Redis too.

    async def history(self, *, limit: int = 100, cursor: str | None = None, **wanted: Unpack[HistoryFilter]) -> "Page":
        """One page of past alerts, newest first, with today's names and verdicts and without the erased."""
        with import_lock:
            from faceleaf.store.history import AlertFilter

        if not 1 <= limit <= limits.MAX_PAGE:
            raise BadField(f"`limit` must be from 1 to {limits.MAX_PAGE:,}")
        if unknown := wanted.keys() - HistoryFilter.__optional_keys__:
            raise BadField(f"the history has no filter {min(unknown)!r}")
        checked = AlertFilter(**plain(wanted, None)).checked()
        return await off_loop((await self.open_history()).page, checked, limit, cursor)

    async def exclusions(self, person: Name | None = None) -> list[Exclusion]:
        """The look-alikes that were marked `wrong`, for one person or for all, newest first."""
        name = None if person is None else checked_name(person, "person")
        return [each.exclusion for each in await off_loop((await self.open_history()).exclusions, name)]

    async def open_history(self) -> "History":
        """For `faceleaf.jobs`. It holds this client's writes so far, and every alert that Kafka has."""
        with import_lock:
            from faceleaf.client.history import whole_history

        positions = await self.flush()
        return await off_loop(lambda: whole_history(self._core.cluster(), self._core.store(), dict(positions)))

    # Following. These block, and each client iterates over the feed in its own way.

    def _alert_feed(self, since: Time | None, seconds: float | None) -> Feed[Alert]:
        screen: Callable[[list[Alert]], list[Alert]] = list
        if since is not None:
            with import_lock:
                from faceleaf.client.history import WithoutTheErased  # slow to import

            screen = WithoutTheErased(self._core.store)
        return self._feed(self._core.topics.alerts, Alert, lambda alert: alert.alert_id, since, seconds, screen)

    def _rejection_feed(self, since: Time | None, seconds: float | None) -> Feed[Rejection]:
        return self._feed(self._core.topics.rejected, Rejection, astuple, since, seconds)

    def _feed(
        self,
        topic: str,
        kind: type[Message],
        key: Callable[[Message], Hashable],
        since: Time | None,
        seconds: float | None,
        screen: Callable[[list[Message]], list[Message]] = list,
    ) -> Feed[Message]:
        since_ms = None if since is None else plain({"since": since}, None)["since"]
        tail = Tail(self._core.cluster(), topic, since_ms and milliseconds(since_ms, "since"))
        self._feeds.add(feed := Feed(tail, kind, key, seconds, screen))
        return feed


def _face_or_person(id: Name | None, person: Name | None) -> dict[str, Name | None]:
    if (id is None) == (person is None):
        raise BadField("give either `id` or `person`")
    return {"id": id, "person": person}
