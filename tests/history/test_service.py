"""The history through a real worker, a gateway and the commands. The tests share a gallery, but no person."""

import base64
import json
import secrets
import time
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from kafka.admin import ConfigResource, ConfigResourceType
from pydantic import SecretStr

from faceleaf.client import Client
from faceleaf.errors import BadField, BadVector, TooLarge
from faceleaf.local import free_port
from faceleaf.store.cooldowns import Stranger, share_strangers
from faceleaf.store.history import AlertFilter
from faceleaf.store.keyspace import delete_keys
from tests.gateway.harness import STREAM, GatewayProcess, add_key, next_event
from tests.harness import wait_for
from tests.history.searching import all_in_redis

DIM = 64
rng = np.random.default_rng(5)


def new_vector():
    vector = rng.standard_normal(DIM)
    return (vector / np.linalg.norm(vector)).astype("<f4")


def like(vector, unlikeness):
    """At 0.2 another photo of that face, and at 0.9 a look-alike who is still within the threshold."""
    return vector + np.float32(unlikeness) * new_vector()


def jpeg(text):
    return b"\xff\xd8\xff picture " + text.encode()


class Site:
    def __init__(self, gallery, api):
        self.gallery, self.api, self.client = gallery, api, gallery.client()
        self.key = SimpleNamespace(**{scope: add_key(gallery, scope) for scope in ("monitor", "review", "manage")})

    def enroll(self, face_id, person, **fields):
        face = {"id": face_id, "vector": new_vector(), "person": person, "thumbnail": jpeg(face_id), **fields}
        self.client.apply([face, {"op": "watch", "id": face_id, "watchlist": "banned"}])
        return face["vector"]

    def sight(self, vector, **fields):
        """The alert that it raises."""
        camera = fields.pop("camera", None) or secrets.token_hex(4)
        self.client.sight(secrets.token_hex(4), vector, camera=camera, **fields)
        return wait_for(lambda: self.client.history(camera=camera).alerts)[0]

    def raising(self, *vectors):
        """Which of these raise an alert. A last sighting, in the same record, shows that all were checked."""
        camera, last = secrets.token_hex(4), self.enroll(secrets.token_hex(4), secrets.token_hex(4))
        sent = [{"id": at, "vector": each.tobytes(), "camera": camera} for at, each in enumerate([*vectors, last])]
        self.gallery.send(sent, topic=self.gallery.topics.sightings)

        def raised():
            ids = {int(alert.sighting.id) for alert in self.client.history(camera=camera).alerts}
            return len(vectors) in ids and [at in ids for at in range(len(vectors))]

        return wait_for(raised)

    def ids(self, **query):
        page = self.api.get("alerts", self.key.monitor, **query)
        assert page["total"] == len(page["alerts"])
        return [alert["alert_id"] for alert in page["alerts"]]

    def judge(self, key, alert, verdict, **fields):
        return self.api.call("POST", "alerts/verdict", key, {"alert_id": alert.alert_id, "verdict": verdict, **fields})

    def everything_shown(self, alerts, face_ids):
        """Every answer that could show a person."""
        api, key = self.api, self.key.manage
        asked = [(path, {}) for path in ("alerts", "exclusions", "people", "watchlists", "lists", "rejections")]
        asked += [("audit", {"limit": 1000})]
        asked += [("pictures/alert", {"id": alert.alert_id}) for alert in alerts]
        asked += [("pictures/face", {"id": face_id}) for face_id in face_ids]
        answers = [api.call("GET", path, key, **query) for path, query in asked]
        assert {answer.status for answer in answers} <= {200, 404}
        shown = [answer.body for answer in answers]
        last = self.sight(self.enroll(secrets.token_hex(4), secrets.token_hex(4)))
        with api.open("GET", "alerts", key, headers=STREAM, since=0) as stream:
            while (event := next_event(stream))["data"].get("alert_id") != last.alert_id:
                shown.append(json.dumps(event).encode())
        shown += map(msgspec.json.encode, self.client.alerts(since=0, seconds=0))
        commands = (
            "alerts --since 1d --seconds 0",
            "alerts --until 0s --json",
            "people",
            "watchlist show",
            "exclusions list",
        )
        return b"\n".join(shown + [self.gallery.run(*command.split()).stdout_bytes for command in commands])

    def traces(self, wanted, alerts=(), face_ids=()):
        """Those of these names, pictures and vectors that Redis holds, or that any answer shows."""
        found = all_in_redis(self.gallery.redis, self.gallery.name) + self.everything_shown(alerts, face_ids)
        return [each for each in wanted if as_bytes(each) in found]


def as_bytes(trace):
    return trace.encode() if isinstance(trace, str) else bytes(trace)


@pytest.fixture(scope="module")
def site(new_module_gallery):
    gallery = new_module_gallery().create(DIM, max_distance=0.45, shards=2, thumbnails=True, alert_cooldown=0)
    worker = gallery.serve(wait=False)
    with GatewayProcess(gallery) as api:
        worker.wait_ready()
        yield Site(gallery, api)


def test_someone_with_alerts_but_no_face_or_watch_can_be_exported_and_erased(site, tmp_path):
    seen = like(site.enroll("gone-1", "Gwen Gone"), 0.2)
    alert = site.sight(seen, thumbnail=jpeg("Gwen at the door"))
    site.client.apply([{"op": "unwatch", "person": "Gwen Gone"}, {"op": "delete", "id": "gone-1"}])
    traces = ["Gwen Gone", jpeg("Gwen at the door"), seen]
    assert len(site.traces(traces, [alert])) == 3

    site.gallery.run("people", "Gwen Gone", "--export", tmp_path / "gwen.json")
    exported = json.loads((tmp_path / "gwen.json").read_text())
    assert (exported["faces"], [each["alert_id"] for each in exported["alerts"]]) == ([], [alert.alert_id])
    assert base64.b64decode(exported["alert_thumbnails"][alert.alert_id]) == jpeg("Gwen at the door")
    assert exported["alert_vectors"] == {alert.alert_id: seen.tolist()}
    assert site.api.get("person/export", site.key.manage, name="Gwen Gone")["alerts"] == exported["alerts"]
    assert site.api.get("person/erasure", site.key.manage, name="Gwen Gone")["alerts"] == 1

    receipt = json.loads(site.gallery.run("erase", "Gwen Gone", "--json").stdout)
    assert (receipt["faces"], receipt["alerts"]) == ([], 1)
    assert site.traces(traces, [alert]) == []


def test_nothing_remains_of_someone_who_was_renamed_and_got_a_new_face(site, new_gallery, tmp_path):
    face = site.enroll("ann-1", "Ann Maiden")
    seen, lookalike = like(face, 0.2), like(face, 0.9)
    alerts = [site.sight(seen, thumbnail=jpeg("Ann at the door")), site.sight(lookalike)]
    site.gallery.run("verdict", alerts[0].alert_id, "right", "--note", "it is Ms Maiden")
    site.gallery.run("verdict", alerts[1].alert_id, "wrong")
    site.gallery.run("export", tmp_path / "snapshot")

    site.api.post("person/rename", site.key.manage, {"person": "Ann Maiden", "to": "Ann Married"})
    new_face = site.enroll("ann-2", "Ann Married")
    site.gallery.run("delete", "ann-1")
    page = site.api.get("alerts", site.key.monitor, person="Ann Married")
    assert [(each["match"]["person"], each["verdict"]["verdict"]) for each in page["alerts"]] == [
        ("Ann Married", "wrong"),
        ("Ann Married", "right"),
    ]
    assert site.ids(person="Ann Maiden") == []
    assert [each.alert_id for each in site.client.exclusions("Ann Married")] == [alerts[1].alert_id]

    receipt = site.api.post("person/erase", site.key.manage, {"person": "Ann Married", "similar": []})
    assert (receipt["alerts"], receipt["exclusions"]) == (2, 1)
    traces = ["Maiden", "Married", jpeg("Ann at the door"), jpeg("ann-"), face, new_face, seen, lookalike]
    assert site.traces(traces, alerts, ["ann-1", "ann-2"]) == []
    (erasure,) = site.api.get("audit", site.key.manage, person="Ann Married", action="erase")["records"]
    assert (erasure["key"], erasure["people"]) == (site.key.manage.name, ["Ann Married"])
    looked_up, *_ = site.api.get("audit", site.key.manage, action="view_audit")["records"]
    assert looked_up["people"] == ["(erased)"]

    (copy := new_gallery()).run("restore", tmp_path / "snapshot")
    assert not [each for each in traces if as_bytes(each) in all_in_redis(copy.redis, copy.name)]


def test_a_reused_id_has_two_separate_histories(site):
    bobs = site.sight(site.enroll("badge-7", "Bob"), thumbnail=jpeg("Bob at the door"))
    cara = new_vector()
    site.client.apply([{"id": "badge-7", "vector": cara, "person": "Cara", "thumbnail": jpeg("Cara"), "replace": True}])
    assert (site.ids(person="Bob"), site.ids(person="Cara")) == ([bobs.alert_id], [])
    assert site.api.call("GET", "pictures/face", site.key.monitor, id="badge-7").error == (403, "forbidden")
    assert site.api.call("GET", "pictures/face", site.key.manage, id="badge-7", alert_id=bobs.alert_id).status == 404

    site.client.apply([{"op": "watch", "person": "Cara", "watchlist": "banned"}])
    caras = site.sight(cara)
    assert site.api.get("pictures/face", site.key.monitor, id="badge-7", alert_id=caras.alert_id) == jpeg("Cara")
    site.gallery.run("erase", "Cara")
    assert (site.ids(person="Bob"), site.ids(person="Cara")) == ([bobs.alert_id], [])
    assert site.api.get("pictures/alert", site.key.monitor, id=bobs.alert_id) == jpeg("Bob at the door")


def test_an_unnamed_faces_alerts_go_to_its_name_but_not_to_the_next_holder_of_its_id(site):
    ends = {
        "deleted": [{"op": "delete", "id": "deleted"}, {"id": "deleted", "vector": new_vector()}],
        "replaced": [{"id": "replaced", "vector": new_vector(), "replace": True}],
        "expired": [{"op": "update", "id": "expired", "expires_at": 10**12}, {"id": "expired", "vector": new_vector()}],
    }
    faces = {face_id: site.enroll(face_id, None) for face_id in (*ends, "kept")}
    alerts = {face_id: site.sight(vector) for face_id, vector in faces.items()}
    site.client.apply([{"op": "unwatch", "id": "kept"}, {"id": "kept", "vector": like(faces["kept"], 0.2)}])
    for events in ends.values():
        for event in events:
            site.client.apply([event])
    site.gallery.run("label", "--person", "Dan", *faces)
    assert site.ids(person="Dan") == [alerts["kept"].alert_id]
    site.gallery.run("erase", "Dan", "--named-only")
    assert {alert.alert_id for alert in alerts.values()} - set(site.ids(limit=1000)) == {alerts["kept"].alert_id}


def test_a_name_that_is_used_again_after_an_erasure_starts_a_new_history(site):
    site.sight(site.enroll("eve-1", "Eve"))
    site.client.apply([{"op": "erase", "person": "Eve"}])
    later = site.sight(site.enroll("eve-2", "Eve"))
    assert site.ids(person="Eve") == [later.alert_id]

    def followed(client):
        return [alert.face_id for alert in client.alerts(since=0, seconds=0) if alert.person == "Eve"]

    assert followed(site.client) == ["eve-2"]
    without_redis = site.gallery.settings.model_copy(update={"redis": SecretStr(f"redis://127.0.0.1:{free_port()}")})
    with Client(settings=without_redis) as client:
        assert sorted(followed(client)) == ["eve-1", "eve-2"]


def test_verdicts_need_their_scope_and_reach_streams_and_the_audit_log(site):
    api, key, alert = site.api, site.key, site.sight(site.enroll("fay-1", "Fay"))
    assert site.ids(person="Fay", verdict="none") == [alert.alert_id]
    assert {site.judge(key.monitor, alert, verdict).error for verdict in ("right", "wrong", None)} == {
        (403, "forbidden")
    }
    with api.open("GET", "alerts", key.monitor, headers=STREAM, person="Fay") as stream:
        verdict = site.judge(key.monitor, alert, "seen", note="on my way").json["alert"]["verdict"]
        assert (verdict["verdict"], verdict["by"], verdict["note"]) == ("seen", key.monitor.name, "on my way")
        assert next_event(stream) == {"event": "verdict", "data": {"alert_id": alert.alert_id, "verdict": verdict}}
    assert (site.ids(person="Fay", verdict="none"), site.ids(person="Fay", verdict="seen")) == ([], [alert.alert_id])

    assert site.judge(key.review, alert, "right").json["can_add_face"]
    assert site.judge(key.monitor, alert, "seen").error == (403, "forbidden")
    assert site.judge(key.review, alert, "right", add_face=True).error == (403, "forbidden")
    assert site.judge(key.review, alert, None).json["alert"]["verdict"] is None
    records = api.get("audit", key.manage, action="verdict", person="Fay")["records"]
    assert [(each["key"], each["detail"]["verdict"]) for each in records if each["detail"].get("verdict")][::-1] == [
        (key.monitor.name, "seen"),
        (key.review.name, "right"),
        (key.review.name, "cleared"),
    ]
    api.post("events", key.manage, {"op": "verdict", "alert_id": alert.alert_id, "verdict": "seen", "by": "the boss"})
    assert site.client.history(person="Fay").alerts[0].verdict.by == key.manage.name


def test_a_bad_verdict_or_filter_gets_its_cause(site):
    unknown = SimpleNamespace(alert_id="no such alert")
    assert site.judge(site.key.review, unknown, "seen").error == (404, "not_found")
    assert "one of right, seen, wrong" in site.judge(site.key.review, unknown, "false").json["error"]["message"]
    assert "no alert with the id" in site.gallery.run("verdict", "nothing", "seen", status=1).stderr
    assert "no exclusion or alert" in site.gallery.run("exclusions", "remove", "nothing", status=1).stderr
    assert "later than" in site.gallery.run("alerts", "--since", "1h", "--until", "2h", status=None).stderr
    now = 1_800_000_000_000
    for query, cause in [
        ({"since": now, "until": now - 1}, "later than `until`"),
        ({"until": now // 1000}, "looks like seconds"),
        ({"verdict": "maybe"}, "'maybe'"),
        ({"cursor": "0-12"}, "`cursor` of the page before"),
    ]:
        assert cause in site.api.call("GET", "alerts", site.key.monitor, **query).json["error"]["message"]
        with pytest.raises(BadField, match=cause):
            site.client.history(**query)
    with pytest.raises(TooLarge, match="note"):
        site.client.verdict("any", "seen", note="x" * 1001)
    with pytest.raises(BadField, match="only with the verdict `right`"):
        site.client.verdict("any", "wrong", add_face=True)
    with pytest.raises(BadVector, match="all zeros"):
        site.client.apply([{"op": "exclude", "alert_id": "a", "id": "f", "as_of": "", "vector": np.zeros(DIM)}])


def test_wrong_silences_the_lookalike_for_that_person_until_it_is_taken_back(site):
    hal = site.enroll("hal-1", "Hal")
    lookalike = like(hal, 0.9)
    alert, visits = site.sight(lookalike), [like(lookalike, 0.2), like(hal, 0.2)]
    assert "raises no more alerts for Hal" in site.gallery.run("verdict", alert.alert_id, "wrong").stdout
    assert site.raising(*visits) == [False, True]
    site.gallery.run("rename", "Hal", "Harold")
    assert site.raising(*visits) == [False, True]
    (listed,) = site.api.get("exclusions", site.key.review, person="Harold")["exclusions"]
    assert json.loads(site.gallery.run("exclusions", "list", "Harold", "--json").stdout) == [listed]
    site.gallery.run("verdict", alert.alert_id, "clear")
    assert site.raising(*visits) == [True, True]

    site.client.verdict(alert.alert_id, "wrong")  # by Kafka alone, so the worker must follow it up
    wait_for(lambda: site.client.exclusions("Harold"))
    assert site.raising(*visits) == [False, True]
    assert len(site.api.post("exclusions/remove", site.key.review, {"alert_id": alert.alert_id})["exclusions"]) == 1
    assert site.raising(*visits) == [True, True]
    outcome = site.judge(site.key.review, alert, "wrong").json
    assert not outcome["learnt"] and "nothing was learnt" in outcome["notice"]


def test_an_exclusion_is_found_by_its_face_and_erased_with_the_person_whom_it_shows(site, tmp_path):
    lookalike = like(site.enroll("ivy-1", "Ivy"), 0.9)
    alert = site.sight(lookalike, thumbnail=jpeg("Ivy's double"))
    assert site.judge(site.key.review, alert, "wrong").json["learnt"]
    np.save(tmp_path / "double.npy", [photo := like(lookalike, 0.2)])
    (found,) = json.loads(site.gallery.run("exclusions", "find", tmp_path / "double.npy", "--json").stdout)
    assert (found["alert_id"], found["person"], found["excluded"]) == (alert.alert_id, "Ivy", True)
    assert site.api.post("exclusions/search", site.key.manage, {"vector": photo.tolist()}) == {"faces": [found]}
    exported = site.api.get("person/export", site.key.manage, name="Ivy")
    assert (len(exported["exclusions"]), exported["alert_thumbnails"], exported["alert_vectors"]) == (1, {}, {})

    share_strangers(site.gallery.store(), [Stranger(0, 0, 60_000, 0.45, "a", lookalike.tobytes())], "0-0", 600_000)
    site.client.apply([{"id": "jo-1", "vector": photo, "person": "Jo Double"}])
    assert json.loads(site.gallery.run("erase", "Jo Double", "--json").stdout)["sightings"] == [alert.alert_id]
    assert site.traces([lookalike, jpeg("Ivy's double")], [alert]) == []
    assert site.ids(person="Ivy") == [alert.alert_id]


def test_right_adds_the_sighting_as_a_face_only_when_asked(site):
    face = site.enroll("kay-1", "Kay")
    first, second = (site.sight(seen := like(face, 0.3), thumbnail=jpeg("Kay seen")) for _ in range(2))
    assert "--add-face" in site.gallery.run("verdict", first.alert_id, "right").stderr
    assert [each.id for each in site.client.faces("Kay")] == ["kay-1"]
    added = site.judge(site.key.manage, second, "right", add_face=True).json["added_face"]
    stored, vector = site.gallery.stored()[added]
    assert (stored.person, stored.camera, vector.tolist()) == ("Kay", second.sighting.camera, seen.tolist())
    assert site.api.get("pictures/face", site.key.manage, id=added) == jpeg("Kay seen")
    site.client.verdict(first.alert_id, "right", add_face=True)
    wait_for(lambda: len(site.client.faces("Kay")) == 3)
    corrected = site.judge(site.key.review, second, "wrong").json
    assert not corrected["learnt"] and f"delete the face {added}" in corrected["notice"]


def test_alerts_are_in_the_order_in_which_they_were_seen(site):
    face = site.enroll("lee-1", "Lee")
    now = site.sight(face)
    past, future = (site.sight(face, seen_at=now.at + hours * 3_600_000) for hours in (-30, 30))
    assert site.ids(person="Lee") == [future.alert_id, now.alert_id, past.alert_id]
    assert site.ids(person="Lee", since=past.time, until=now.at) == [now.alert_id, past.alert_id]
    assert site.ids(person="Lee", since=now.at + 1, until=future.at) == [future.alert_id]
    for flags, wanted in [("--since 1d --seconds 0", [now, future]), ("--until 1d", [past])]:
        printed = site.gallery.run("alerts", "--person", "Lee", "--json", *flags.split()).stdout
        assert [json.loads(line)["alert_id"] for line in printed.splitlines()] == [each.alert_id for each in wanted]


def test_alerts_of_version_0_2_appear_under_todays_names_and_nothing_stops_the_history(site):
    face = site.enroll("max-1", "Max Old")
    at = site.sight(face).at
    site.client.apply([{"op": "label", "id": "max-1", "person": "Max New"}])  # as a rename of 0.2, it leaves no lineage
    sighting, match = {"id": "s", "camera": "old"}, {"id": "max-1", "distance": 0.1, "tags": {"watchlist": "banned"}}
    old = {"sighting": sighting, "at": at, "behind_ms": 0}
    records = [
        b"not an alert",
        json.dumps(old | {"alert_id": "huge", "match": match, "at": 10**30}).encode(),
        old | {"alert_id": "renamed", "match": match | {"person": "Max Old"}},
        old | {"alert_id": "of an earlier holder", "match": match | {"person": "Nia"}, "at": at - 60_000},
    ]
    for record in records:
        site.gallery.send(record, topic=site.gallery.topics.alerts)
    found = [(each.alert_id, each.person) for each in site.client.history(camera="old").alerts]
    assert found == [("renamed", "Max New"), ("of an earlier holder", "Nia")]


def test_history_comes_back_after_a_flush_or_a_restore_without_the_erased(site, tmp_path):
    gallery, face = site.gallery, site.enroll("ora-1", "Ora")
    lookalike = like(face, 0.9)
    gallery.run("export", tmp_path / "early")
    site.client.verdict(site.sight(lookalike).alert_id, "wrong", note="the courier")
    site.sight(site.enroll("pat-1", "Pat First"))
    wait_for(lambda: site.client.exclusions("Ora"))
    site.client.apply([{"op": "rename", "person": "Pat First", "to": "Pat Kept"}])
    site.sight(site.enroll("pat-2", "Pat First"))
    gallery.run("export", tmp_path / "late")
    site.client.apply([{"op": "rename", "person": "Ora", "to": "Orla"}, {"op": "erase", "person": "Pat First"}])
    before = site.client.history(limit=1000), site.client.exclusions()
    assert [each.person for each in before[0].alerts[:2]] == ["Pat Kept", "Orla"]

    for command in (["create"], ["restore", tmp_path / "early"], ["restore", tmp_path / "late"]):
        delete_keys(gallery.redis, gallery.name)
        gallery.run(*command)
        after = site.client.history(limit=1000), site.client.exclusions()
        # A replay has the lineage that an alert of 0.2 lacked, but not always the face that stood in for it.
        assert [each for each in after[0].alerts if each.as_of] == [each for each in before[0].alerts if each.as_of]
        assert after[1] == before[1]
        assert not [
            name for name in (b"Pat First", b"Maiden", b"Gwen") if name in all_in_redis(gallery.redis, gallery.name)
        ]
    assert site.raising(like(lookalike, 0.2), like(face, 0.2)) == [False, True]


def test_every_alert_of_a_burst_has_its_picture(site):
    face = site.enroll("quin-1", "Quin")
    for number in range(3000):
        site.client.sight(number, face, camera=f"burst-{number}", thumbnail=jpeg(str(number)).ljust(4000))
    wait_for(lambda: site.client.history(person="Quin", limit=1).total == 3000)
    history = site.client.open_history()
    alerts = list(history.alerts(AlertFilter(person="Quin")))
    wanted = [jpeg(alert.sighting.id).ljust(4000) for alert in alerts]
    wait_for(lambda: history.thumbnails([alert.alert_id for alert in alerts]) == wanted)


def test_the_history_says_what_it_lacks_and_lets_alerts_expire_with_their_topic(new_gallery):
    gallery = new_gallery().create(DIM, max_distance=0.45)
    topic, now = gallery.topics.alerts, int(time.time() * 1000)
    match = {"id": "f", "distance": 0.1, "person": "Ray"}
    gallery.send({"alert_id": "a", "sighting": {"id": "s"}, "match": match, "at": now}, topic=topic)
    assert "the history lacks 1 alert" in " ".join(gallery.run("doctor", status=None).output.split())
    gallery.serve("ingest")
    history = gallery.client().open_history()
    assert history.count(AlertFilter(person="Ray")) == 1
    gallery.kafka_admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": "1"})])
    wait_for(lambda: b"Ray" not in all_in_redis(gallery.redis, gallery.name), every=0.5)
