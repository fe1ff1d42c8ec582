"""How one coroutine serves both the blocking client and the asyncio client.

The client's coroutines await nothing but the functions here. On an event loop these suspend the task. Under
`run_blocking` they block the calling thread instead, so the coroutine runs straight to its end and needs no loop.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar, TypeVarTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_delay, wait_fixed

from faceleaf.errors import FaceleafError, Overloaded, Stale

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

WORKER_IS_BEHIND = (Stale, Overloaded)
_RETRY_SECONDS = 0.1

is_blocking = ContextVar("faceleaf_is_blocking", default=False)


def run_blocking(coroutine: Coroutine[Any, Any, Result]) -> Result:
    token = is_blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: Result = finished.value
        return result
    finally:
        is_blocking.reset(token)
    coroutine.close()
    raise RuntimeError(f"{coroutine} awaited something that needs an event loop")


def running_future() -> Future[Any]:
    """A future that cannot be cancelled, since Kafka's threads complete it whether or not anyone still waits."""
    future = Future[Any]()
    future.set_running_or_notify_cancel()
    return future


async def result_of(future: Future[Result]) -> Result:
    return future.result() if is_blocking.get() or future.done() else await asyncio.wrap_future(future)


async def pause(seconds: float) -> None:
    """A pause of 0 only lets the loop's other tasks run."""
    if not is_blocking.get():
        await asyncio.sleep(seconds)
    elif seconds > 0:
        time.sleep(seconds)


async def off_loop(call: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Makes a call that blocks, such as connecting. On an event loop it takes a thread."""
    return call(*arguments) if is_blocking.get() else await asyncio.to_thread(call, *arguments)


async def retried(
    attempt: Callable[[], Awaitable[Result]],
    seconds: float,
    after: tuple[type[FaceleafError], ...] = WORKER_IS_BEHIND,
    on_first_retry: Callable[[BaseException], None] | None = None,
) -> Result:
    """Tries again after these errors until `seconds` have passed, and then raises the last one."""

    def announce(state: RetryCallState) -> None:
        if on_first_retry and state.attempt_number == 1 and state.outcome and (error := state.outcome.exception()):
            on_first_retry(error)

    stop, wait, retry = stop_after_delay(seconds), wait_fixed(_RETRY_SECONDS), retry_if_exception_type(after)
    return await AsyncRetrying(pause, stop, wait, retry, before_sleep=announce, reraise=True)(attempt)
