"""Streams files into a gallery, and accounts for every row."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_intdigest

from faceleaf.client import Client
from faceleaf.errors import BadField, BadInput, FaceleafError
from faceleaf.files import BadRow, Batch, Reading
from faceleaf.jobs.naming import list_names, people_like, respelt
from faceleaf.jobs.reading import batches_for
from faceleaf.jobs.upserts import Upserter
from faceleaf.protocol.fields import WATCHLIST_TAG, nfc

_MOST_NAMES_CHECKED = 10_000  # for second spellings, which takes a listing of everybody


@dataclass(frozen=True)
class ImportOptions:
    reading: Reading = field(default_factory=Reading)
    model: str | None = None  # of the rows that name none
    tags: dict[str, str] = field(default_factory=dict)  # added to every face
    id_prefix: str = ""
    readmit: bool = False
    replace: bool = False
    dry_run: bool = False
    patience: float = 60  # seconds to wait for a worker that does not answer


class Progress(NamedTuple):
    done: float  # the share of the file that is read
    bad: list[BadRow]  # found since the last step


class Importer:
    """Imports files, one `add` each. `counts`, `repeats` and `bad` then cover every row of them all."""

    def __init__(
        self, client: Client, options: ImportOptions | None = None, on_note: Callable[[str], None] = lambda _: None
    ) -> None:
        self._options = options = options or ImportOptions()
        self._upserter = Upserter[int](
            client,
            self._refuse,
            readmit=options.readmit,
            replace=options.replace,
            patience=options.patience,
            on_wait=on_note,
        )
        self.counts = self._upserter.counts
        self.repeats = 0
        self.bad: list[tuple[Path, BadRow]] = []
        self._client = client
        self._on_note = on_note
        self._fit = 0  # rows that passed a dry run
        self._contents: dict[int, int] = {}  # hashes of each id so far and of its row
        self._copies: Counter[str] = Counter()  # of this file's rows without an id, by digest
        self._unreported: list[BadRow] = []
        self._people: set[str] = set()
        self._lists: set[str] = set()

    @property
    def faces(self) -> int:
        """Stored so far, or in a dry run fit to be."""
        return self._fit + self.counts.stored

    def add(self, path: Path, on_progress: Callable[[Progress], None] = lambda _: None) -> None:
        """Returns once searches see the file's faces."""
        options = self._options
        self._copies.clear()

        def report(done: float, is_last: bool) -> None:
            if is_last:
                self._upserter.finish()
            bad, self._unreported = sorted(self._unreported), []
            self.bad += [(path, bad_row) for bad_row in bad]
            on_progress(Progress(done, bad))

        try:
            for batch in batches_for(self._upserter.gallery, path, options.reading, options.model, self._on_note):
                self._unreported += batch.bad
                for row, upsert in self._upserts(batch):
                    if options.dry_run:
                        self._fit += 1
                    else:
                        self._upserter.add(row, upsert)
                        self._note_names(upsert)
                report(batch.done, is_last=batch.done >= 1)
        except BadInput:  # the file broke off, and the rows before that still count
            report(1, is_last=True)
            raise
        report(1, is_last=True)

    def second_spellings(self) -> dict[str, dict[str, str]]:
        """For "person" and "list": the imported names that differ from another only in case, accents or spacing."""
        if not self.counts.new + self.counts.changed or len(self._people) > _MOST_NAMES_CHECKED:
            return {}
        try:
            people, lists = people_like(self._client, self._people), list_names(self._client) if self._lists else set()
        except FaceleafError as error:  # the import itself is done
            self._on_note(f"the names could not be checked for second spellings: {error}")
            return {}
        kinds = {"person": (self._people, people), "list": (self._lists, lists)}
        return {kind: respelt(sorted(given & known), known - given) for kind, (given, known) in kinds.items()}

    def _note_names(self, upsert: dict[str, Any]) -> None:
        if (person := upsert.get("person")) is not None and len(self._people) <= _MOST_NAMES_CHECKED:
            self._people.add(nfc(str(person)))
        if (watchlist := (upsert.get("tags") or {}).get(WATCHLIST_TAG)) is not None:
            self._lists.add(nfc(watchlist))

    def _upserts(self, batch: Batch) -> Iterator[tuple[int, dict[str, Any]]]:
        options, now_ms = self._options, time.time() * 1000
        for row, vector, fields, digest in zip(batch.rows, batch.vectors, batch.fields, batch.digests, strict=True):
            upsert = {"model": options.model, **fields, "vector": vector.tobytes()}
            upsert["id"] = options.id_prefix + (fields.get("id") or self._made_id(digest))
            if options.tags:
                upsert["tags"] = fields.get("tags", {}) | options.tags
            try:
                self._client.check(upsert)
                if fields.get("expires_at", now_ms) < now_ms:
                    raise BadField("`expires_at` has passed, so the face would be removed at once")
                if "id" not in fields or self._is_new(upsert["id"], digest):
                    yield row, upsert
            except BadInput as error:
                self._refuse(row, error)

    def _refuse(self, row: int, error: FaceleafError) -> None:
        way_out = " (--replace does that)" if error.code == "conflict" else ""
        self._unreported.append(BadRow(row, f"{error}{way_out}"))

    def _made_id(self, digest: str) -> str:
        """From the row's content, so that a second import replaces the same face, and another file's rows never do."""
        self._copies[digest] += 1
        return digest if self._copies[digest] == 1 else f"{digest}-{self._copies[digest]}"

    def _is_new(self, face_id: str, digest: str) -> bool:
        key, content = xxh3_128_intdigest(face_id.encode()), int(digest[:15], 16)
        if key not in self._contents:
            self._contents[key] = content
            return True
        if self._contents[key] != content:
            raise BadField(
                f"an earlier row has the id {face_id!r} too, and was kept; "
                "if that column names people, give --column person=NAME"
            )
        self.repeats += 1
        return False
