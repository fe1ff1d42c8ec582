"""Version 0.2 left alerts in their topic under the names of their day."""

from faceleaf.admin.migration.past_renames import build_lineage
from faceleaf.store.history import History
from tests.history.searching import all_in_redis
from tests.history.stored import alert


def test_its_alerts_follow_the_renames_and_erasures_that_kafka_still_has(new_gallery):
    gallery = new_gallery().create()
    old = [alert(name, 0, name) for name in ("Ann Maiden", "Bo Old", "Cy")]
    for each in old:
        each.as_of, each.at = None, gallery.store().history.changes[0].time_ms - 1
        gallery.send(each, topic=gallery.topics.alerts)
    events = [
        [{"op": "rename", "person": "Ann Maiden", "to": "Ann Married"}, {"op": "rename", "person": "Cy", "to": "Cy"}],
        b"a damaged rename",
        {"op": "rename", "person": "Bo Old", "to": "Bo New"},
        {"op": "erase", "person": "Bo New"},
    ]
    for event in events:
        gallery.send(event, partition=1)
    store = gallery.store()
    gallery.redis.hset(store.shards[0].keys["state"], "through", b"\xff")  # as if all of them had run
    for _ in range(2):
        build_lineage(gallery.cluster, store, lambda: None)
        assert [each and each.person for each in History(store).as_of_today(old)] == ["Ann Married", None, "Cy"]
    assert b"Bo New" not in all_in_redis(gallery.redis, gallery.name)
