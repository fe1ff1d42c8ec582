"""Which text goes between which markers of which page."""

from benchmarks.report import DOCS
from ops.docs import commands, endpoints, errors, metrics, settings

BLOCKS = {
    ("commands.md", "commands"): commands.reference,
    ("configuration.md", "process"): settings.process,
    ("configuration.md", "fixed"): settings.fixed,
    ("configuration.md", "adjustable"): settings.adjustable,
    ("webhooks.md", "webhook"): settings.webhook,
    ("webhooks.md", "notification"): settings.notification,
    ("webhooks.md", "destination"): settings.destination,
    ("errors.md", "errors"): errors.reference,
    ("metrics.md", "metrics"): metrics.reference,
    ("http-reference.md", "endpoints"): endpoints.reference,
}


def stale_blocks():
    """(page, marker, text) of each block that differs from what the code gives."""
    for (page, marker), write in BLOCKS.items():
        text = write()
        if f"<!-- {marker} -->\n\n{text}\n\n<!-- /{marker} -->" not in (DOCS / page).read_text(encoding="utf-8"):
            yield page, marker, text
