"""What each scope may send. The judgement is on decoded events, so no encoding or wrapper can hide a field from it."""

from faceleaf.gateway.errors import Forbidden
from faceleaf.gateway.keys import Key, Scope
from faceleaf.protocol.events import OPS, WATCHLIST_TAG, Event, GiveVerdict, Upsert


def require(key: Key, what: str, *scopes: Scope) -> None:
    if not key.has(*scopes):
        raise Forbidden(f"{what} needs a key with the scope {' or '.join(dict.fromkeys((*scopes, 'manage')))}")


def admit_event(key: Key, event: Event) -> None:
    """Raises Forbidden. An upsert is marked with its key, and workers then keep it off others' faces."""
    if isinstance(event, GiveVerdict):
        event.by = key.name
    if key.has("manage"):
        return
    if not isinstance(event, Upsert):
        require(key, f"the event `{OPS[type(event)]}`")
        return
    if fields := deciding_fields(event):
        require(key, f"an upsert with `{next(iter(fields))}`")
    if event.person is not None:
        require(key, "an upsert with `person`", "enroll")
    event.gateway_key = confined_name(key)


def confined_name(key: Key) -> str | None:
    """The `gateway_key` of its upserts. None for a key that may touch any face."""
    return None if key.has("manage") else key.name


def deciding_fields(upsert: Upsert) -> dict[str, str]:
    """Those that change a watch, or undo what someone decided."""
    fields = {name: "true" for name in ("replace", "readmit") if getattr(upsert, name)}
    if upsert.tags and WATCHLIST_TAG in upsert.tags:
        fields[f"tags.{WATCHLIST_TAG}"] = upsert.tags[WATCHLIST_TAG]
    return fields
