"""Every panel's queries, on a real Prometheus that scrapes two loaded workers."""

import json
import math
import re
import time
from contextlib import suppress
from itertools import cycle
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from faceleaf.local import Child, free_port, program
from faceleaf.protocol.cameras import Heartbeat
from faceleaf.store import Store, cameras, destinations
from faceleaf.telemetry import metrics
from ops.grafana import dashboard
from tests.harness import random_faces, wait_for
from tests.ops.programs import OPS

BOARD = json.loads(dashboard.PATH.read_text())
PANELS = {panel["title"]: panel for panel in BOARD["panels"] if panel["type"] != "row"}
FACES = random_faces(1500)
USERS_TEXT = "users-text"
# These are 0 while all is well, or show nothing without a limit. The rest must show more than 0.
MAY_BE_ZERO = {
    "Misses against the target",
    "Lag",
    "Failures",
    "Toward the next rebuild",
    "False-match rate",
    "Checked while behind",
    "Waiting sightings",
    "Alert rules: learning",
    "Alert rules: marked wrong",
}
NEEDS_A_LIMIT = ("Redis's memory", "limit")


class Prometheus(Child):
    def __init__(self, folder, gallery):
        self.address, self.gallery = f"127.0.0.1:{free_port()}", gallery
        targets = [worker.address.removeprefix("http://") for worker in gallery.workers]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(OPS / "prometheus/alerts.yml")],
            "scrape_configs": [{"job_name": "faceleaf", "static_configs": [{"targets": targets}]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        executable = program("prometheus", "prometheus>=2.34")
        super().__init__([executable, f"--web.listen-address={self.address}", "--log.level=error"], cwd=folder)

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
            return json.load(response)["data"]

    def query(self, expression, gallery=None):
        """As Grafana would fill it in. Returns (labels, value) pairs, without NaN."""
        filled = expression.replace("$gallery", gallery or self.gallery.name).replace("$__rate_interval", "10m")
        found = [(entry["metric"], float(entry["value"][1])) for entry in self.get("query", query=filled)["result"]]
        return [(labels, value) for labels, value in found if not math.isnan(value)]

    def shown(self, title, legend):
        (target,) = (target for target in PANELS[title]["targets"] if target["legendFormat"] == legend)
        return [value for _, value in self.query(target["expr"])]

    def has_scraped_since(self, moment):
        assert self.poll() is None
        with suppress(URLError):  # it is still starting
            return len(self.query(f"timestamp(up == 1) > {moment}")) == len(self.gallery.workers)


@pytest.fixture(scope="module")
def prometheus(new_module_gallery, tmp_path_factory):
    gallery = new_module_gallery().create(partitions=2, max_distance=0.5, calibrated_faces=100)
    destinations.write(Store.open(gallery.settings), destinations.DestinationReport("desk", time.time(), {0: 0}))
    ahead = round(time.time() + 3600) * 1000  # so that the camera stays up however long the tests take
    cameras.record(gallery.store(), {"door": (ahead, Heartbeat("door", "up", lag_ms=80))})
    workers = [gallery.serve(wait=False) for _ in range(2)]
    for worker in workers:
        worker.wait_ready()
    with Prometheus(tmp_path_factory.mktemp("prometheus"), gallery) as prometheus:
        started = time.time()
        wait_for(lambda: prometheus.has_scraped_since(started))
        client, fields = gallery.client(), {"person": USERS_TEXT, "camera": USERS_TEXT}
        client.publish({"id": row, "vector": face, **fields} for row, face in enumerate(FACES))
        client.watch(0, USERS_TEXT)
        client.add_rule("rated", watchlist=USERS_TEXT, false_alert_rate=0.01)
        gallery.send({"op": USERS_TEXT})
        client.flush()

        rows = cycle(range(1, len(FACES)))

        def has_worked(worker):
            row = next(rows)
            gallery.send({"id": row, "vector": FACES[row].tobytes(), **fields}, row % 2)
            client.sight(USERS_TEXT, FACES[0], camera=USERS_TEXT)
            gallery.send({"vector": FACES[row].tobytes()}, row % 2, gallery.topics.search)
            client.label(row, USERS_TEXT)
            client.search(FACES[row])  # waits for the label, which gives the stage `wait` its data
            needed = (
                "index_generation",
                "requests_total",
                "recall_expected_total",
                "identification_trials_total",
            )
            return all(worker.metric(f"faceleaf_{name}") for name in needed)

        for worker in workers:
            wait_for(lambda worker=worker: has_worked(worker), seconds=240, every=0.2)
        wait_for(lambda: sum(worker.metric("faceleaf_rebuilds_total") for worker in workers))
        strangers = [{"id": row, "vector": face.tobytes()} for row, face in enumerate(FACES)]
        gallery.send(strangers, 0, gallery.topics.sightings)
        for worker in workers:
            wait_for(lambda worker=worker: worker.metric("faceleaf_rule_learning") == 0)
        finished = time.time()
        wait_for(lambda: prometheus.has_scraped_since(finished))
        yield prometheus


def test_the_committed_file_is_what_the_sdk_builds():
    assert dashboard.render() == dashboard.PATH.read_text(), "run `python ops/grafana/dashboard.py`"


def test_panels_fill_their_rows_and_do_not_overlap():
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in BOARD["panels"])
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


@pytest.mark.parametrize("title", PANELS)
def test_each_query_has_data_for_the_chosen_gallery_alone(prometheus, title):
    for target in PANELS[title]["targets"]:
        expression, legend = target["expr"], target["legendFormat"]
        if (title, legend) == NEEDS_A_LIMIT:
            expression = expression.removesuffix(" > 0")

        def has_data(expression=expression, legend=legend):
            found = prometheus.query(expression)
            may_be_zero = title in MAY_BE_ZERO or (title, legend) == NEEDS_A_LIMIT
            return found if may_be_zero or any(value > 0 for _, value in found) else None

        found = wait_for(has_data, seconds=30)
        assert all(math.isfinite(value) for _, value in found)
        # The legend names every label that is left, so no two lines share a name.
        assert all(labels.keys() == set(re.findall(r"{{(\w+)}}", legend)) for labels, _ in found)
        assert not any(value for _, value in prometheus.query(expression, gallery="another"))


def test_the_selector_offers_the_gallery(prometheus):
    (selector,) = (variable for variable in BOARD["templating"]["list"] if variable["name"] == "gallery")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", selector["query"]).groups()
    assert prometheus.get(f"label/{label}/values", **{"match[]": metric}) == [prometheus.gallery.name]


def test_work_is_added_up_and_the_gallery_is_not(prometheus):
    wait_for(lambda: prometheus.shown("Faces", "stored") == [len(FACES)])
    wait_for(lambda: prometheus.shown("Is it up?", "search") == prometheus.shown("Is it up?", "ingest") == [2])
    each = prometheus.query("increase(faceleaf_recall_checks_total[15m]) > 0")
    assert len(each) == 2
    assert prometheus.shown("Recall samples", "searches")[0] > max(value for _, value in each)
    assert prometheus.shown("Is it right?", "target") == [0.99]
    assert 0.5 < prometheus.shown("Is it right?", "recall")[0] < 1.0001


def test_the_rules_run_on_real_metrics(prometheus):
    def active():
        return {alert["labels"]["alertname"]: alert for alert in prometheus.get("alerts")["alerts"]}

    # The gallery was calibrated on 100 faces, and never exported.
    wait_for(lambda: {"FaceleafThresholdOutgrown", "FaceleafExportTooOld"} <= active().keys())
    assert active()["FaceleafThresholdOutgrown"]["annotations"]["summary"].startswith(prometheus.gallery.name)
    assert {rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]} == {"ok"}


def test_no_label_comes_from_a_message(prometheus):
    for worker in prometheus.gallery.workers:
        page = worker.get("/metrics")[1]
        labels = {name for family in text_string_to_metric_families(page) for s in family.samples for name in s.labels}
        assert labels == {
            "gallery",
            "role",
            "part",
            "op",
            "code",
            "outcome",
            "stage",
            "cause",
            "source",
            "quantile",
            "rule",
            "destination",
            "camera",  # of heartbeats alone, and bounded
            "le",
        }
        assert USERS_TEXT not in page


def test_a_reading_lapses_when_it_is_not_renewed(monkeypatch):
    registry = CollectorRegistry()
    reading = metrics.Reading("lag", "", registry=registry)
    reading.set(7)
    assert registry.get_sample_value("lag") == 7
    monkeypatch.setattr(metrics, "READING_SECONDS", 0)
    reading.set(8)
    assert math.isnan(registry.get_sample_value("lag"))
