"""Finding a gallery's threshold, from its own named faces or from a file of camera faces."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.analysis import calibration
from faceleaf.analysis.calibration import Calibration, Point
from faceleaf.analysis.stored import compared_faces, names_of
from faceleaf.analysis.trials import Faces, Trials, one_face_each, run_trials
from faceleaf.errors import BadInput
from faceleaf.files import Reading
from faceleaf.jobs.reading import batches_for, judging_settings
from faceleaf.protocol.fields import check_model
from faceleaf.protocol.replies import Description
from faceleaf.store import Store
from faceleaf.store.records import key_of

Progress = Callable[[float, str], None]  # the share of a step that is done, and its name


class Double(NamedTuple):
    """Two names that seem to be one person's."""

    people: list[str]
    distance: float
    left_out: bool  # of the rates


class Findings(NamedTuple):
    metric: str
    faces: int
    searched: int  # those of them that were compared
    chosen: Point
    present: Point | None  # at the gallery's threshold
    curve: list[Point]
    doubles: list[Double]  # nearest first

    @property
    def fpir_with_unnamed(self) -> float:
        """An estimate, taking an unnamed face to be as likely to match a stranger as a named one."""
        return float(1 - (1 - self.chosen.fpir.value) ** (self.faces / self.searched))

    @property
    def misses_most(self) -> bool:
        return self.chosen.fnir is not None and self.chosen.fnir.value > 0.5


def calibrate(store: Store, rate: float, progress: Progress, probes: Iterable[Faces] | None = None) -> Findings:
    """`rate` is the share of strangers that may match someone. Without `probes`, the named faces are searched for."""
    gallery = store.settings
    source = _gallery_faces(store, progress, "choosing people") if probes is None else probes
    chosen = one_face_each(source, calibration.probes_for(rate), gallery.dim)
    calibration.check_enough(len(chosen.ids), rate)
    trials = _search_gallery(store, chosen, progress)
    is_double = calibration.doubles(trials, rate)
    if probes is not None:  # a probe whose person is not enrolled is a stranger, however near
        is_double &= np.isfinite(trials.own)
    left_out = calibration.to_leave_out(trials, is_double, rate, mutual=probes is None)
    found = Calibration(trials, mutual=probes is None, left_out=left_out)
    return Findings(
        metric=gallery.metric,
        faces=max(trials.faces, sum(state.faces for state in store.states())),
        searched=trials.faces,
        chosen=found.at(found.threshold(rate)),
        present=None if gallery.max_distance is None else found.at(gallery.max_distance),
        curve=found.curve(),
        doubles=_named(store, chosen, trials, is_double, left_out),
    )


def file_faces(
    path: Path, reading: Reading, store: Store, model: str | None, on_note: Callable[[str], None]
) -> Iterator[Faces]:
    """Any bad row is an error, since leaving faces out would bias the rates."""
    gallery = judging_settings(store)
    described = Description(0, 0, gallery.dim, gallery.metric, gallery.model, gallery.max_distance)
    for batch in batches_for(described, path, replace(reading, fields=("id", "person", "model")), model, on_note):
        if batch.bad:
            raise BadInput(f"{path}, {batch.bad[0]}")
        for named in {row.get("model", model) for row in batch.fields}:
            check_model(named, gallery)
        ids = np.array(list(map(key_of, batch.ids)), np.uint64)
        people = np.array(list(map(key_of, batch.column("person"))), np.uint64)
        yield Faces(ids, np.where(people != 0, people, ~ids), batch.vectors)  # each stranger is a person apart


def _search_gallery(store: Store, probes: Faces, progress: Progress) -> Trials:
    """The named faces, or all of them if none has a name."""
    for named_only in (True, False):
        trials = run_trials(probes, _gallery_faces(store, progress, "searching", named_only), store.settings.metric)
        if trials.faces:
            return trials
    raise BadInput(f"the gallery {store.gallery} has no faces to search")


def _gallery_faces(store: Store, progress: Progress, step: str, named_only: bool = True) -> Iterator[Faces]:
    total, done = sum(state.faces for state in store.states()), 0
    for block in store.scan():
        yield compared_faces(block, time.time() * 1000, named_only)
        done += len(block)
        progress(done / max(total, done, 1), step)


def _named(
    store: Store, probes: Faces, trials: Trials, is_double: NDArray[np.bool_], left_out: NDArray[np.bool_]
) -> list[Double]:
    pairs: dict[frozenset[int], int] = {}  # the nearest probe of each
    for row in sorted(np.flatnonzero(is_double).tolist(), key=lambda row: trials.other[row]):
        pairs.setdefault(frozenset((int(probes.people[row]), int(trials.rivals[row]))), row)
    names = names_of(store.scan(), {key for pair in pairs for key in pair}) if pairs else {}
    return [
        Double(sorted(names[key] for key in pair), float(trials.other[row]), bool(left_out[row]))
        for pair, row in pairs.items()
        if pair <= names.keys()
    ]
