"""Which text goes between which markers."""

from benchmarks.report import page_with
from ops.docs import commands, endpoints, errors, metrics, settings

BLOCKS = {
    "commands": commands.reference,
    "process": settings.process,
    "fixed": settings.fixed,
    "adjustable": settings.adjustable,
    "webhook": settings.webhook,
    "notification": settings.notification,
    "destination": settings.destination,
    "errors": errors.reference,
    "metrics": metrics.reference,
    "endpoints": endpoints.reference,
}


def stale_blocks():
    """(marker, text) of each block that differs from what the code gives."""
    for marker, write in BLOCKS.items():
        text = write()
        if f"<!-- {marker} -->\n\n{text}\n\n<!-- /{marker} -->" not in page_with(marker).read_text(encoding="utf-8"):
            yield marker, text
