"""How a rule with a false-alert rate scores sightings, and finds its threshold from them without labels.

A sighting's *score* against a look is their cosine, once each has lost what is common to its kind, counted in standard
deviations of what passers-by score against that look. Nearly all pairs of a sighting and a look are of two different
people, so the highest scores among recent pairs show how fast strangers' scores thin out. No I/O happens here.
"""

import time
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from faceleaf.protocol.rules import FEWEST_FACES
from faceleaf.replica.range_search import Floats, unit
from faceleaf.replica.watched_faces import Hit, WatchedFaces
from faceleaf.store.learning import WINDOW, Totals, unpack

Doubles = NDArray[np.float64]

_REFIT_EVERY = 50  # sightings

# A camera's mean and a look's spread start as those of all, and count as their own once this many faces back them.
_OWN_AFTER = 50
_LEAST_SPREAD = 0.75  # of a look, over the usual one

_STEP = 0.1
_SCORES = np.arange(0, 16, _STEP)  # the lower edge of each bin
# So many of the highest scores are fitted, or this share of all: a longer list adds more of its own people's.
_TAIL, _TAIL_SHARE = 1000, 0.0075
_ALWAYS_FITTED = 3.0  # and all above this, even where listed people's own scores outnumber the others
_LISTED_FROM = 5.5  # the least mean of those own scores, or they could explain away the strangers' tail
_ROUNDS = 30


@dataclass(frozen=True)
class _Fit:
    """All that scoring needs. It is replaced whole, so a reader needs no lock."""

    totals: Totals  # of this worker's window and of what others saved
    background: Floats  # the window, centred
    share_above: Doubles | None = None  # of strangers' pairs, for each of `_SCORES`
    list_size: int = 0

    def spreads(self, looks: Floats) -> Floats:
        return _spreads(self.background @ looks.T, self.totals.spread)


@dataclass
class _Window:
    """The latest sighting of each of the faces seen last. So staff and posters count once, however often they pass."""

    vectors: Floats
    cameras: list[str] = field(default_factory=lambda: [""] * WINDOW)
    arrivals: NDArray[np.int64] = field(default_factory=lambda: np.zeros(WINDOW, np.int64))  # 0 in an empty place
    added: int = 0

    def add(self, vector: Floats, camera: str, same_face: float) -> None:
        self.arrivals[self.vectors @ vector > same_face] = 0
        place, self.added = int(self.arrivals.argmin()), self.added + 1
        self.vectors[place], self.cameras[place], self.arrivals[place] = vector, camera, self.added

    def faces(self) -> tuple[Floats, list[str]]:
        places = np.flatnonzero(self.arrivals)
        return self.vectors[places], [self.cameras[place] for place in places.tolist()]


class Learner:
    """What one worker knows for one rule. The alerts' thread and the task that saves it both use it."""

    def __init__(self, dim: int) -> None:
        self.own = Totals.empty(dim, len(_SCORES))  # of the window alone
        self.saved: list[bytes] = []  # the totals of other workers and earlier runs, the latest first
        self.learnt_at = 0
        self._lock = Lock()
        self._window = _Window(np.zeros((WINDOW, dim), np.float32))
        self._fit = _Fit(self.own, np.zeros((0, dim), np.float32))
        self._fitted: tuple[int, object] = 0, None  # how many sightings, and which state of the rest

    @property
    def faces(self) -> int:
        return round(self._fit.totals.faces)

    def threshold(self, watched: WatchedFaces, watchlist: str, rate: float) -> float | None:
        """The score that a stranger's sighting reaches with that chance, against the whole list. None until known."""
        return _threshold(self._fit, len(watched.looks.get(watchlist, ())), rate)

    def hits(
        self, watched: WatchedFaces, watchlist: str, rate: float, vectors: Floats, cameras: list[str], now_ms: float
    ) -> list[list[Hit]] | None:
        """For each sighting, the people who reach the threshold. None while that is unknown."""
        size = len(watched.looks.get(watchlist, ()))
        if abs(size - self._fit.list_size) > size / 4:
            self.refit(watched, watchlist)
        fit = self._fit
        if (threshold := _threshold(fit, size, rate)) is None:
            return None
        centred = _centred(unit(vectors), cameras, fit.totals)

        def passes(asked: NDArray[np.int_], looks: Floats) -> NDArray[np.bool_]:
            return np.asarray(np.einsum("ij,ij->i", centred[asked], looks) > threshold * fit.spreads(looks))

        floor = threshold * fit.totals.spread * _LEAST_SPREAD
        return watched.check_looks(watchlist, vectors, centred, floor, passes, now_ms)

    def learn(self, watched: WatchedFaces, watchlist: str, vectors: Floats, cameras: list[str]) -> None:
        same_face = watched.looks_of(watchlist).same_face
        with self._lock:
            for vector, camera in zip(unit(vectors), cameras, strict=True):
                self._window.add(vector, camera, same_face)
            self.learnt_at = round(time.time() * 1000)
        if self._window.added - self._fitted[0] >= _REFIT_EVERY:
            self.refit(watched, watchlist)

    def refit(self, watched: WatchedFaces, watchlist: str) -> None:
        """Take in whatever has changed: the window, the list or `saved`."""
        with self._lock:
            looks, saved = watched.looks.get(watchlist), self.saved
            state = self._window.added, (id(looks), looks.revision if looks is not None else 0, saved)
            if state != self._fitted:
                self._refit(watched.sample_looks(watchlist), len(looks or ()), list(map(unpack, saved)))
                self._fitted = state

    def _refit(self, looks: Floats, list_size: int, saved: list[Totals]) -> None:
        vectors, cameras = self._window.faces()
        own = Totals.of_faces(vectors, cameras, len(_SCORES))
        background = _centred(vectors, cameras, own.filled_up(saved))
        cosines = background @ looks.T
        own = own.with_cosines(cosines)
        scores = cosines / _spreads(cosines, own.filled_up(saved).spread)
        bins = np.minimum(scores[scores >= 0] / _STEP, len(_SCORES) - 1).astype(np.int64)
        self.own = own.with_counts(np.bincount(bins, minlength=len(_SCORES)))
        totals = self.own.filled_up(saved)
        is_enough = round(totals.faces) >= FEWEST_FACES and totals.pairs >= FEWEST_FACES
        self._fit = _Fit(totals, background, _share_above(totals) if is_enough else None, list_size)


def _centred(vectors: Floats, cameras: list[str], totals: Totals) -> Floats:
    """Without what each camera's faces have in common, such as its light and its blur."""
    of_all, centres = totals.sum / max(totals.faces, 1), {}
    for camera in set(cameras):
        faces, total = totals.cameras.get(camera, (0, 0))
        centres[camera] = (total + _OWN_AFTER * of_all) / (faces + _OWN_AFTER)
    return unit(vectors - np.array([centres[camera] for camera in cameras], np.float32).reshape(vectors.shape))


def _spreads(cosines: Floats, usual: float) -> Floats:
    """For each look, the standard deviation of its column of `cosines`."""
    variances = (np.einsum("ij,ij->j", cosines, cosines) + _OWN_AFTER * usual**2) / (len(cosines) + _OWN_AFTER)
    spreads: Floats = np.maximum(np.sqrt(variances), _LEAST_SPREAD * usual)
    return spreads


def _threshold(fit: _Fit, list_size: int, rate: float) -> float | None:
    if fit.share_above is None or not list_size:
        return None
    return max(_STEP, float(np.interp(-np.log(rate / list_size), -np.log(fit.share_above), _SCORES)))


def _share_above(totals: Totals) -> Doubles | None:
    """Fits the highest scores as a mixture of strangers' and listed people's, and returns the strangers' tail.

    The logarithm of the strangers' density is a parabola, which covers every tail from a normal to an exponential one.
    Listed people's own scores are a broad normal curve. Each round shares out the counts between the two and fits both
    again (EM), the parabola by one Newton step of a Poisson regression.
    """
    middles = _SCORES + _STEP / 2
    higher = totals.counts[::-1].cumsum()[::-1] - totals.counts
    fitted = (higher < max(_TAIL, _TAIL_SHARE * totals.pairs)) | (middles > _ALWAYS_FITTED)
    scores, counts = middles[fitted], totals.counts[fitted]
    if np.count_nonzero(counts[scores < _LISTED_FROM]) < 3:
        return None
    parabola = np.array([-0.5, 0, np.log(counts.sum() / np.exp(-(scores**2) / 2).sum())])
    listed = _broad_curve(scores, counts * (scores > _LISTED_FROM) + 1 / len(scores))
    for _ in range(_ROUNDS):
        logs = np.clip(np.polyval(parabola, scores), -100, 100)
        expected = np.exp(logs)
        strangers = counts * expected / (expected + listed)
        listed = _broad_curve(scores, counts - strangers + 1e-9)
        aims, weights = logs + strangers / expected - 1, np.sqrt(expected)
        parabola = np.polyfit(scores, aims, 2, w=weights)
        if parabola[0] > 0:  # a density that turned upwards would promise no threshold at all
            parabola = np.array([0, *np.polyfit(scores, aims, 1, w=weights)])
    # Below the fitted range, the counts themselves are the better guide.
    density = np.where(fitted, np.exp(np.clip(np.polyval(parabola, middles), -100, 100)), totals.counts)
    share: Doubles = density[::-1].cumsum()[::-1] / totals.pairs
    return share


def _broad_curve(scores: Doubles, counts: Doubles) -> Doubles:
    """The normal curve of these counts. It is no narrower than the strangers' scores, and dies away well above 0."""
    mean = max(_LISTED_FROM, np.average(scores, weights=counts))
    spread = np.clip(np.sqrt(np.average((scores - mean) ** 2, weights=counts)), 1, mean / 3.5)
    curve = np.exp(-(((scores - mean) / spread) ** 2) / 2) + 1e-9
    return np.asarray(curve * counts.sum() / curve.sum())
