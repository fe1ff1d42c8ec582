"""The Grafana dashboard. `python ops/grafana/dashboard.py` writes faceleaf.json beside this file.

Workers each count their own work, so counters and histograms are summed. They all report the same gallery, so gauges
are taken with `max`.
"""

from itertools import count
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    BigValueTextMode,
    DataSourceRef,
    LegendDisplayMode,
    TooltipDisplayMode,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    Threshold,
    ThresholdsMode,
    VariableRefresh,
    VariableSort,
)

PATH = Path(__file__).with_name("faceleaf.json")
SOURCE = DataSourceRef("prometheus", "${source}")
RECALL_WINDOW = "15m"
TRIALS_WINDOW = "1h"


def series(name, *matchers):
    return name + "{" + ", ".join(['gallery="$gallery"', *matchers]) + "}"


def by(*labels):
    return f" by ({', '.join(labels)}) " if labels else ""


def highest(name, *labels):
    return f"max{by(*labels)}({series(f'faceleaf_{name}')})"


def rate(name, *labels, only=()):
    return f"sum{by(*labels)}(rate({series(f'faceleaf_{name}', *only)}[$__rate_interval]))"


def increase(name, window, *labels, only=()):
    return f"sum{by(*labels)}(increase({series(f'faceleaf_{name}_total', *only)}[{window}]))"


def share_of_trials(name, outcome):
    some = increase(name, TRIALS_WINDOW, only=[f'outcome="{outcome}"'])
    return f"{some} / ({increase(name, TRIALS_WINDOW)} > 0)"


def quantile(share, name, *labels, only=()):
    return f"histogram_quantile({share}, {rate(f'{name}_bucket', 'le', *labels, only=only)})"


def ready(duty):
    workers = series("faceleaf_ready", f'role=~"all|{duty}"')
    lacking = f" unless on () ({series('faceleaf_slice_missing')} == 1)" if duty == "search" else ""
    return f"(sum({workers}){lacking}) or vector(0)"


P99 = quantile(0.99, "search_seconds")
RECALL = f"{increase('recall_found', RECALL_WINDOW)} / ({increase('recall_expected', RECALL_WINDOW)} > 0)"
MISSES = f"(1 - {RECALL}) / clamp_min(1 - {highest('recall_target')}, 1e-6)"


def described(panel, title, description, unit, queries, instant=False):
    for letter, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if instant else query.range())
    return panel.title(title).description(description).unit(unit).datasource(SOURCE)


def answer(title, description, unit, queries, colours):
    """`colours` start with that of the lowest values, and go on with (from this value, colour)."""
    steps = [Threshold(None, colours[0]), *(Threshold(*step) for step in colours[1:])]
    return (
        described(stat.Panel(), title, description, unit, queries, instant=True)
        .span(4)
        .height(4)
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .color_mode(BigValueColorMode.VALUE)
        .graph_mode(BigValueGraphMode.NONE)
        .text_mode(BigValueTextMode.VALUE_AND_NAME)
    )


def graph(title, description, unit, queries, span=8):
    return (
        described(timeseries.Panel(), title, description, unit, queries)
        .span(span)
        .height(7)
        .fill_opacity(8)
        .legend(common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
    )


def at_a_glance():
    workers = {"search": ready("search"), "ingest": ready("ingest")}
    yield answer(
        "Is it up?",
        "Ready workers for each duty; none for search while a slice is missing.",
        "none",
        workers,
        ["red", (1, "green")],
    )
    yield answer(
        "Is it fast?",
        "The 99th percentiles of a request's wait in Kafka, and of its time in a worker.",
        "s",
        {"queue": quantile(0.99, "search_stage_seconds", only=['stage="queue"']), "search": P99},
        ["green", (0.1, "orange"), (0.25, "red")],
    )
    yield answer(
        "Is it right?",
        f"The share of the exact answers that came back, in searches re-checked over {RECALL_WINDOW}.",
        "percentunit",
        {"recall": RECALL, "target": highest("recall_target")},
        ["text"],
    ).decimals(2)
    yield answer(
        "Misses against the target",
        "Missed matches, as a share of those that the recall target allows.",
        "percentunit",
        {"of those allowed": MISSES},
        ["green", (1, "orange"), (1.5, "red")],
    )
    yield answer(
        "Is it behind?",
        "How long ago the slowest search worker last held every acknowledged event. A second or two is normal.",
        "s",
        {"staleness": highest("mirror_staleness_seconds")},
        ["green", (10, "orange"), (30, "red")],
    )
    yield answer("Faces", "Faces in the gallery.", "locale", {"stored": highest("faces")}, ["text"])


def ingest():
    yield graph("Events", "Events stored each second.", "ops", {"{{op}}": rate("events_total", "op")}, 6)
    yield graph(
        "Lag",
        "Events in Kafka that have not taken effect, and alerts that the history lacks.",
        "short",
        {"events": highest("ingest_lag_records"), "alerts": highest("history_lag_records")},
        6,
    )
    batch = {"p50": quantile(0.5, "ingest_seconds"), "p99": quantile(0.99, "ingest_seconds")}
    yield graph("Time for a batch", "To check, assign and store one batch of events.", "s", batch, 6)
    yield graph(
        "Rejections by cause",
        "Events and sightings refused each second. The topic G.rejected lists them.",
        "ops",
        {"{{code}}": f"{rate('rejections_total', 'code')} > 0"},
        6,
    ).no_value("None")


def search():
    outcomes = {"{{outcome}}": f"{rate('requests_total', 'outcome')} > 0"}
    yield graph("Requests by outcome", "`shed` requests ran out of time in Kafka.", "reqps", outcomes).no_value("None")
    latency = {"p50": quantile(0.5, "search_seconds"), "p99": P99}
    yield graph("Latency", "From reading a request to handing its reply to Kafka.", "s", latency)
    yield graph(
        "Latency by stage",
        "The 99th percentile, for a record or a batch of them. `wait` is for the replica to catch up.",
        "s",
        {"{{stage}}": quantile(0.99, "search_stage_seconds", "stage")},
    )
    recall = {"recall": RECALL, "target": highest("recall_target")}
    yield graph("Live recall", f"Pooled over all workers and {RECALL_WINDOW}.", "percentunit", recall).max(1)
    samples = {
        "searches": increase("recall_checks", RECALL_WINDOW),
        "expected matches": increase("recall_expected", RECALL_WINDOW),
    }
    yield graph("Recall samples", "What the live recall rests on. A few hundred matches say little.", "short", samples)
    staleness = {
        "{{instance}}": f"{highest('mirror_staleness_seconds', 'instance')} > 0",
        "limit": highest("max_staleness_seconds"),
    }
    yield graph("Staleness", "Past the limit, a worker's requests get the error `stale`.", "s", staleness)


def accuracy():
    matching = {"{{source}}": f"{rate('matched_total', 'source')} / ({rate('compared_total', 'source')} > 0)"}
    yield graph("Share that match", "Of searches by vector, and of sightings.", "percentunit", matching, 6).min(0)
    distances = {f"{{{{source}}}} p{share}": quantile(share / 100, "best_distance", "source") for share in (10, 50, 90)}
    yield graph(
        "Best distances",
        "To a search's best match, and from a sighting to the nearest watched face.",
        "none",
        distances,
        6,
    )
    yield graph(
        "Identification accuracy",
        f"Named faces whose person came first within the threshold, with the face left out. Over {TRIALS_WINDOW}.",
        "percentunit",
        {"found": share_of_trials("identification_trials", "found")},
        6,
    ).max(1)
    yield graph(
        "False-match rate",
        f"Named faces that matched someone, with their whole person left out. Over {TRIALS_WINDOW}.",
        "percentunit",
        {"false matches": share_of_trials("stranger_trials", "false_match")},
        6,
    ).min(0)


def index():
    sizes = {"quantile {{quantile}}": highest("index_leaf_entries", "quantile")}
    yield graph("Leaf sizes", "Entries in a leaf. Quantile 1 is the largest leaf.", "short", sizes, 6)
    progress = {"progress": highest("rebuild_progress"), "rebuilding": highest("rebuilding")}
    yield graph("Toward the next rebuild", "It starts at 100%.", "percentunit", progress, 6).min(0).axis_soft_max(1)
    yield graph(
        "Rebuilds", "In the past hour.", "short", {"{{outcome}}": f"round({increase('rebuilds', '1h', 'outcome')})"}, 6
    )
    yield graph("Time of the last rebuild", "In the builder.", "s", {"build": highest("last_rebuild_seconds")}, 6)


def alerts():
    sightings = {"sightings": rate("sightings_total"), "alerts {{outcome}}": rate("alerts_total", "outcome")}
    yield graph("Watchlist alerts", "Sightings checked and alerts raised, each second.", "ops", sightings)
    delay = {"p50": quantile(0.5, "alert_seconds"), "p99": quantile(0.99, "alert_seconds")}
    yield graph("Alert delay", "From Kafka's append of a sighting to its alert.", "s", delay)
    yield graph(
        "Watched faces", "Every sighting is compared with all of them.", "short", {"faces": highest("watched_faces")}
    )
    thresholds = {"{{rule}}": highest("rule_threshold", "rule")}
    yield graph(
        "Alert rules: thresholds", "The score that each rule with a false-alert rate has found.", "short", thresholds
    )
    learning = {"{{rule}}": highest("rule_learning", "rule")}
    yield graph("Alert rules: learning", "At 1, a rule still goes by the gallery's threshold.", "short", learning).min(
        0
    )
    wrong = {"{{rule}}": highest("rule_wrong_share", "rule")}
    yield graph("Alert rules: marked wrong", "Of each rule's alerts in the history.", "percentunit", wrong).min(0)
    firing = series("ALERTS", 'alertstate="firing"')
    yield graph(
        "Firing rules",
        "Prometheus's alerts for this gallery. docs/running/runbooks.md has an entry for each.",
        "short",
        {"{{alertname}}": f"count by (alertname) ({firing})"},
    ).no_value("None")
    behind = {"sightings": rate("sightings_behind_total")}
    yield graph("Checked while behind", "Each is checked again once its worker has caught up.", "ops", behind).min(0)
    failures = {"retried: {{part}}": rate("errors_total", "part"), "replies dropped": rate("replies_dropped_total")}
    yield graph("Failures", "Of Kafka or Redis, and replies that could not be sent.", "ops", failures).min(0)
    waiting = {"records": highest("waiting_sightings")}
    yield graph("Waiting sightings", "For over a minute. Kafka deletes them after an hour.", "short", waiting, span=24)
    up = {"{{camera}}": highest("camera_up", "camera")}
    yield graph("Cameras up", "0 while a camera is down or silent. A stopped one is not shown.", "short", up, span=12)
    lag = {"{{camera}}": highest("camera_lag_seconds", "camera")}
    yield graph("Camera lag", "From a frame's capture until it has been examined.", "s", lag, span=12).min(0)
    waiting = {"{{destination}}": highest("destination_backlog", "destination")}
    yield graph("Undelivered alerts", "Alerts that wait for each webhook and notification.", "short", waiting, span=24)


def memory():
    workers = {"{{instance}}": f"max by (instance) ({series('process_resident_memory_bytes')})"}
    yield graph(
        "Workers' memory",
        "Resident memory, without the builder's. It is for all of a worker's galleries.",
        "bytes",
        workers,
    ).min(0)
    held = {"{{instance}}": f"{highest('index_bytes', 'instance')} > 0"}
    yield graph("Index memory", "What each search worker's index holds.", "bytes", held).min(0)
    redis = {"used": highest("redis_used_bytes"), "limit": f"{highest('redis_limit_bytes')} > 0"}
    yield graph("Redis's memory", "On the node that is nearest its limit.", "bytes", redis).min(0)


def render():
    board = (
        dashboard.Dashboard("Faceleaf")
        .uid("faceleaf")
        .tags(["faceleaf"])
        .time("now-1h", "now")
        .refresh("10s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("source").label("Prometheus").type("prometheus"))
        .with_variable(
            dashboard.QueryVariable("gallery")
            .label("Gallery")
            .datasource(SOURCE)
            .query("label_values(faceleaf_ready, gallery)")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(VariableSort.ALPHABETICAL_ASC)
        )
    )
    ids = count(1)
    for row in (at_a_glance, ingest, search, accuracy, index, alerts, memory):
        board.with_row(dashboard.Row(row.__name__.replace("_", " ").capitalize()).id(next(ids)))
        for panel in row():
            board.with_panel(panel.id(next(ids)))
    return JSONEncoder(indent=1, sort_keys=True).encode(board.build()) + "\n"


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
