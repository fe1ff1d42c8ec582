"""The table of metrics, from their declarations."""

from benchmarks.report import table
from faceleaf.telemetry.metrics import Metrics, Reading


def reference():
    return table(["Metric", "Type", "Label", "Meaning"], map(_row, vars(Metrics()).values()))


def _row(metric):
    (family,) = metric.describe()
    name = family.name + ("_total" if family.type == "counter" else "")
    kind = "polled gauge" if isinstance(metric, Reading) else family.type
    return [f"`{name}`", kind, ", ".join(f"`{label}`" for label in metric._labelnames), family.documentation]
