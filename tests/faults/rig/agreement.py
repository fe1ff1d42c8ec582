"""The checks that Redis, the workers' answers, `G.rejected` and the history agree with the model, once at rest."""

from faceleaf.client.history import lag_of
from faceleaf.store.history import History
from tests.faults.rig import alerts, probe
from tests.faults.rig.events import DIM, NEAR, as_vector
from tests.faults.rig.history import State
from tests.faults.rig.traffic import WHOLE


def check_redis(fleet):
    traffic = fleet.traffic
    wanted = {f"b{row}": (State(None, None, None), vector.tobytes()) for row, vector in enumerate(fleet.ballast)}
    for model in (traffic.model, traffic.bulk_model):
        wanted |= {face_id: (State.of(face), face.vector) for face_id, face in model.faces.items()}
    stored = {face_id: (State.of(face), vector.tobytes()) for face_id, (face, vector) in fleet.stored().items()}
    assert_same({face_id: face for face_id, face in stored.items() if face_id not in probe.IDS}, wanted)


def check_answers(fleet):
    """Requests take the search partitions in turn, so a round of each kind reaches every worker."""
    traffic = fleet.traffic
    model, client = traffic.model, traffic.client
    shown = {face_id: (State.of(face), model.watchlists_of(face_id)) for face_id, face in model.faces.items()}
    for matches in _ask_every_worker(fleet, [0] * DIM):
        assert_same({match.id: (State.of(match), match.watchlists) for match in matches}, shown)
        assert all((match.tags or {}).get("watchlist") == (match.watchlists or [None])[-1] for match in matches)

    for _ in traffic.partitions:
        listed = {
            ("id", each.id) if each.id else ("person", each.person): each.watchlists for each in client.watchlists()
        }
        listed.pop(("person", probe.WATCHED), None)
        assert_same(listed, model.watched())

    if bulk := traffic.bulk_model.faces:
        faces = len(fleet.stored())
        assert [client.describe().faces for _ in traffic.partitions] == [faces] * len(traffic.partitions)
        for matches in _ask_every_worker(fleet, as_vector(next(iter(bulk.values())).vector)):
            sample = {match.id: State.of(match) for match in matches if not match.id.startswith("b")}
            assert sample
            assert_same(sample, {face_id: State.of(bulk[face_id]) for face_id in sample.keys() & bulk.keys()})


def check_rejections(fleet):
    """Exactly the events that the model refuses are listed, each with its code. One may be listed twice."""
    gallery = fleet.gallery
    listed = {
        (entry["partition"], entry["offset"], entry["place"], entry["code"])
        for entry in gallery.messages(gallery.topics.rejected)
        if entry["topic"] == gallery.topics.events
    }
    missing, surplus = fleet.traffic.refused - listed, listed - fleet.traffic.refused
    assert not missing and not surplus, f"not listed: {sorted(missing)[:5]}; listed wrongly: {sorted(surplus)[:5]}"


def check_history(fleet):
    gallery = fleet.gallery
    fleet.eventually(lambda: not lag_of(gallery.cluster, gallery.store()).records)
    (found,) = fleet.eventually(lambda: [alerts.in_history(History(gallery.store()))])
    assert_same(found, alerts.in_model(fleet.traffic.model))


def check_index(fleet):
    """Each face is in the leaves that its own vector leads to, and planned searches find every one."""
    traffic = fleet.traffic
    faces = {face_id: as_vector(face.vector) for face_id, face in traffic.model.faces.items()}
    faces |= {face_id: as_vector(face.vector) for face_id, face in list(traffic.bulk_model.faces.items())[::50]}
    faces |= {f"b{row}": fleet.ballast[row] for row in range(0, len(fleet.ballast), 50)}

    def missed(ids, **options):
        replies = traffic.client.search_many([faces[key] for key in ids], after=traffic.after, **options)
        return [key for key, reply in zip(ids, replies, strict=True) if key not in [each.id for each in reply.matches]]

    lost = missed(list(faces), max_distance=NEAR)
    assert not missed(lost, leaves=1), f"the leaves lack some of {lost}"
    assert not lost, f"the index misses {lost} of {len(faces)} faces"


def assert_same(found, wanted):
    wrong = [key for key in found.keys() | wanted.keys() if found.get(key) != wanted.get(key)]
    examples = [f"{key} is {found.get(key)}, not {wanted.get(key)}" for key in sorted(wrong)[:3]]
    assert not wrong, f"{len(wrong)} differ from the model: {examples}"


def _ask_every_worker(fleet, query):
    traffic = fleet.traffic
    replies = [
        traffic.client.submit(query, after=traffic.after, max_distance=NEAR, **WHOLE) for _ in traffic.partitions
    ]
    return [reply.result().matches for reply in replies]
