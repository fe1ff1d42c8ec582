"""The blocking client."""

from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from numpy.typing import ArrayLike

from faceleaf.client.arguments import SearchOptions, Time
from faceleaf.client.operations import Operations
from faceleaf.client.waiting import run_blocking
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.events import Rejection
from faceleaf.protocol.replies import Reply
from faceleaf.protocol.requests import DEFAULT_TIMEOUT_MS
from faceleaf.settings import Settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _blocking(
    operation: Callable[Concatenate[Operations, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @wraps(operation)
    def run(self: "Client", /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        return run_blocking(operation(self._operations, *arguments, **named))

    return run


class Client:
    """Writes return at once and are sent in the background. Every request sees this client's earlier writes.

    A write that fails or is refused raises: at the call if that can be known, and at the latest on `close`.
    Safe to share between threads, but not across a fork. `model` is named on every vector that does not name its own.
    """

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
        self._operations = Operations(
            kafka,
            gallery,
            model=model,
            timeout=timeout,
            max_staleness_ms=max_staleness_ms,
            config=config,
            settings=settings,
        )
        self.settings = self._operations.settings
        self._operations._core.producer()  # a wrong address or password shows here

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(confirm=kind is not KeyboardInterrupt)

    close = _blocking(Operations.close)
    upsert = _blocking(Operations.upsert)
    update = _blocking(Operations.update)
    delete = _blocking(Operations.delete)
    label = _blocking(Operations.label)
    rename = _blocking(Operations.rename)
    watch = _blocking(Operations.watch)
    unwatch = _blocking(Operations.unwatch)
    erase = _blocking(Operations.erase)
    verdict = _blocking(Operations.verdict)
    forget = _blocking(Operations.forget)
    publish = _blocking(Operations.publish)
    sight = _blocking(Operations.sight)
    heartbeat = _blocking(Operations.heartbeat)
    check = _blocking(Operations.check)
    flush = _blocking(Operations.flush)
    sync = _blocking(Operations.sync)
    refused = _blocking(Operations.refused)
    apply = _blocking(Operations.apply)
    catch_up = _blocking(Operations.catch_up)
    search = _blocking(Operations.search)
    search_many = _blocking(Operations.search_many)
    search_stored = _blocking(Operations.search_stored)
    verify = _blocking(Operations.verify)
    describe = _blocking(Operations.describe)
    people = _blocking(Operations.people)
    person = _blocking(Operations.person)
    faces = _blocking(Operations.faces)
    watchlists = _blocking(Operations.watchlists)
    lists = _blocking(Operations.lists)
    visits = _blocking(Operations.visits)
    stored = _blocking(Operations.stored)
    rules = _blocking(Operations.rules)
    add_rule = _blocking(Operations.add_rule)
    remove_rule = _blocking(Operations.remove_rule)
    history = _blocking(Operations.history)
    exclusions = _blocking(Operations.exclusions)
    open_history = _blocking(Operations.open_history)

    def separately(self) -> AbstractContextManager[None]:
        """Inside this block, `flush` and `sync` report on the block's own writes alone."""
        return self._operations.separately()

    def submit(self, vector: ArrayLike | None = None, **options: Unpack[SearchOptions]) -> Future[Reply]:
        """`search` without the wait for its reply, so that many can be in flight."""
        return run_blocking(self._operations._reads.submit({"vector": vector, **options}, Reply))

    def alerts(self, since: Time | None = None, seconds: float | None = None) -> Iterator[Alert]:
        """Watchlist alerts from this call on, or from `since`, each once. It ends only after `seconds`.

        Past alerts of erased people are left out, provided that this client can read Redis.
        """
        return iter(self._operations._alert_feed(since, seconds))

    def rejections(self, since: Time | None = None, seconds: float | None = None) -> Iterator[Rejection]:
        """The same for what workers refuse, from any producer."""
        return iter(self._operations._rejection_feed(since, seconds))
