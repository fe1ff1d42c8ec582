"""Alerts as a worker would raise them for a model's watched faces, verdicts on them, and the check of the history."""

import random
from itertools import count

from faceleaf.store.history import AlertFilter
from faceleaf.store.layouts import VERSION
from tests.faults.rig.events import PEOPLE, as_vector

PREFIX = "model-"  # of their ids, which tells them from those of real sightings


class Alerts:
    """They are written by the test, so the model knows which events each was raised after."""

    def __init__(self, model, seed, of_unnamed_faces=True):
        self._model, self._rng, self._numbers = model, random.Random(seed), count()
        self._of_unnamed_faces = of_unnamed_faces
        self._raised = []  # each as the event that would make it an exclusion

    def next_alert(self, time_ms):
        """None if nobody is watched. The events so far were appended by `time_ms`, and the next will come later."""
        faces = self._model.faces
        wanted = (
            key for key in self._rng.sample(list(faces), len(faces)) if faces[key].person or self._of_unnamed_faces
        )
        if (face_id := next(filter(self._model.watchlists_of, wanted), None)) is None:
            return None
        alert_id, face = f"{PREFIX}{next(self._numbers)}", faces[face_id]
        self._model.raise_alert(alert_id, face_id)
        as_of, matched = VERSION.pack(time_ms, 0xFFFF, 0, 0).hex(), {"id": face_id, "person": face.person}
        self._raised.append(
            {"alert_id": alert_id, "as_of": as_of, "vector": (as_vector(face.vector) + 9).tobytes(), **matched}
        )
        match = matched | {"distance": 0.1, "tags": {"watchlist": self._model.watchlists_of(face_id)[0]}}
        return {"alert_id": alert_id, "sighting": {"id": "s"}, "match": match, "at": time_ms, "as_of": as_of}

    def next_events(self):
        """Mostly about recent alerts, so that verdicts overtake both their alerts and each other."""
        if not self._raised:
            return []
        exclusion = self._rng.choice(self._raised[-8:] if self._rng.random() < 0.7 else self._raised)
        named = {"alert_id": exclusion["alert_id"]}
        wrong = {"op": "verdict", **named, "verdict": "wrong"}
        return self._rng.choice(
            [
                *([{"op": "verdict", **named, "verdict": verdict}] for verdict in ("seen", "right", None)),
                *([[wrong, {"op": "exclude", **exclusion}]] * 3),
                [{"op": "exclude", **exclusion}],
                [{"op": "forget", **named}],
            ]
        )


def in_history(history):
    """Each alert's person and verdict, and whether it is an exclusion. Every person's own list must agree."""
    found = {alert.alert_id: alert for alert in history.alerts(AlertFilter()) if alert.alert_id.startswith(PREFIX)}
    excluded = {each.exclusion.alert_id: each.exclusion.person for each in history.exclusions()}
    assert excluded == {alert_id: found[alert_id].person for alert_id in excluded.keys() & found.keys()}
    for person in PEOPLE:
        own = {alert_id for alert_id, alert in found.items() if alert.person == person}
        assert {alert.alert_id for alert in history.alerts(AlertFilter(person=person))} == own
        assert {each.exclusion.alert_id for each in history.exclusions(person)} == own & excluded.keys()
    return {key: (each.person, each.verdict and each.verdict.verdict, key in excluded) for key, each in found.items()}


def in_model(model):
    return {alert_id: (alert.person, alert.verdict, alert.excluded) for alert_id, alert in model.alerts.items()}
