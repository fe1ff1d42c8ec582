"""The endpoints. Importing a module declares its own."""

from faceleaf.gateway.endpoints import ENDPOINTS
from faceleaf.gateway.routes import (
    alerts,
    audit,
    cameras,
    events,
    feeds,
    people,
    pictures,
    rules,
    search,
    service,
    visitors,
    visits,
)

__all__ = [
    "ENDPOINTS",
    "alerts",
    "audit",
    "cameras",
    "events",
    "feeds",
    "people",
    "pictures",
    "rules",
    "search",
    "service",
    "visitors",
    "visits",
]
