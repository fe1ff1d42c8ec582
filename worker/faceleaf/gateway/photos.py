"""Having uploaded photos read by other processes, so that neither their cost nor a decoder's crash reaches requests."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from faceleaf import vision
from faceleaf.errors import Overloaded, SetupError, Timeout, Unavailable, WrongModel
from faceleaf.gateway import limits
from faceleaf.gateway.throttles import SPAWN, become_background
from faceleaf.late_imports import import_lock
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Fault
from faceleaf.settings import Settings


class PhotoSetup(NamedTuple):
    models: vision.ModelChoice = vision.ModelChoice()
    processes: int = 1


class Upload(NamedTuple):
    name: str  # as its sender called it; only ever shown
    path: Path


class SeenFace(NamedTuple):
    box: list[int]
    vector: bytes
    quality: float
    thumbnail: bytes
    model: str


class Preview(Struct):
    """A photo as a JPEG that any browser shows upright. It may be smaller than `width` by `height`, the photo's own."""

    jpeg: bytes
    width: int
    height: int


class EnrolmentOrder(NamedTuple):
    person: str
    readmit: bool
    confirm: bool  # that the photos are this person's, whoever else they are stored as or resemble
    gateway_key: str | None  # of a sender who may touch only their own faces
    may_learn_names: bool


class Enrolled(Struct):
    person: str
    new: int
    changed: int
    unchanged: int
    erased: int  # faces that stay out, since they were erased
    skipped: int  # photos without a usable face
    refused: int
    notes: list[str]


class Photos:
    """Runs photo work in a pool of processes, for the routes that take photos."""

    def __init__(self, setup: PhotoSetup) -> None:
        self._setup = setup
        self._processes = [_PhotoProcess() for _ in range(setup.processes)]
        self._idle = asyncio.LifoQueue[_PhotoProcess]()  # so that no more start than are needed at once
        for process in self._processes:
            self._idle.put_nowait(process)
        self._model, self._dim = "sface", 128
        try:
            vision.require_extra()
            self.is_installed = True
        except SetupError:
            self.is_installed = False
        if setup.models.extractor:
            vision.require_extra()
            with import_lock:
                from faceleaf.vision.models import load

            _, extractor = load(setup.models)
            self._model, self._dim = extractor.model, extractor.dim

    def close(self) -> None:
        for process in self._processes:
            process.kill()

    def suit(self, gallery: GallerySettings) -> bool:
        return self.is_installed and gallery.dim == self._dim and gallery.model in (None, self._model)

    def check(self, gallery: GallerySettings) -> None:
        vision.require_extra()
        if not self.suit(gallery):
            raise WrongModel(
                f"the gallery holds {gallery.dim} numbers a face from {gallery.model or 'an unnamed model'}, and this "
                f"gateway makes {self._dim} from {self._model}; send vectors, or start it with --extractor"
            )

    async def faces_in(self, upload: Upload) -> list[SeenFace]:
        """From left to right."""
        faces: list[SeenFace] = await self._run("faces_in", [upload])
        return faces

    async def preview_of(self, upload: Upload) -> Preview:
        preview: Preview = await self._run("preview_of", [upload])
        return preview

    async def enroll(self, uploads: list[Upload], settings: Settings, order: EnrolmentOrder) -> Enrolled:
        enrolled: Enrolled = await self._run("enroll", uploads, settings, order)
        return enrolled

    async def _run(self, task: str, *arguments: Any) -> Any:
        try:
            async with asyncio.timeout(limits.PHOTO_SECONDS):
                process = await self._idle.get()
        except TimeoutError:
            raise Overloaded("the processes that read photos are all busy; try again shortly") from None
        try:
            result = await process.run(self._setup, task, *arguments)
        finally:
            self._idle.put_nowait(process)
        if isinstance(result, Fault):
            raise result.exception()
        return result


class _PhotoProcess:
    """Reads one request's photos at a time. It is a pool of one, so that killing it fails no other request."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None  # started by the first photo

    async def run(self, *arguments: Any) -> Any:
        self._pool = self._pool or ProcessPoolExecutor(1, SPAWN, become_background)
        try:
            async with asyncio.timeout(limits.PHOTO_SECONDS):
                return await asyncio.wrap_future(self._pool.submit(_work, *arguments))
        except TimeoutError:
            self.kill()
            raise Timeout(
                f"the photos were not read within {limits.PHOTO_SECONDS} s; send fewer or smaller ones"
            ) from None
        except BrokenProcessPool:
            self.kill()
            raise Unavailable("the process that reads photos ended; it may have run out of memory") from None

    def kill(self) -> None:
        """The next photo starts another."""
        if pool := self._pool:
            self._pool = None
            for process in list(pool._processes.values()):  # `kill_workers` needs Python 3.14
                process.kill()
            pool.shutdown(wait=False)


def _work(*arguments: Any) -> Any:
    with import_lock:
        from faceleaf.gateway.photo_work import work  # so that only these processes load OpenCV

    return work(*arguments)
