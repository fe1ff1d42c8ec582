"""Adding, removing and listing alert rules. They are gallery settings, so this needs Redis as well as Kafka."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec
from tzlocal import get_localzone_name

from faceleaf.errors import BadField, NotFound, SetupError
from faceleaf.kafka import Cluster, settings_topic
from faceleaf.protocol import fields
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.rules import AddedRule, Rule, RuleState
from faceleaf.store import Store, learning
from faceleaf.store.learning import Learnt

Result = TypeVar("Result")


def add(cluster: Cluster, store: Store, options: Mapping[str, Any]) -> Rule:
    """`options` are a rule's fields. Hours and days without a `timezone` get this machine's."""
    options = {name: value for name, value in options.items() if value is not None}
    if (min_similarity := options.pop("min_similarity", None)) is not None:
        options["max_distance"] = _as_distance(min_similarity, store.settings, options)
    if options.keys() & {"hours", "days"} and "timezone" not in options:
        options["timezone"] = _local_zone()
    rule = Rule.of(**options)
    if store.settings.max_distance is None:
        raise BadField("a gallery without a threshold raises no alerts; set one first with `faceleaf configure`")
    _set(cluster, store, rule.name, rule)
    return rule


def remove(cluster: Cluster, store: Store, name: str) -> None:
    if store.settings.rule(name := fields.nfc(name)) is None:
        raise NotFound(f"no rule is named {name!r}; `faceleaf rule list` gives the rules")
    _set(cluster, store, name, None)


def states(store: Store) -> list[RuleState]:
    settings, latest = store.head().settings, _learnt(store)
    return [_state(store, rule, settings, latest.get(rule.name)) for rule in settings.rules]


def report(store: Store, rule: Rule, watchlists: Collection[str] | None) -> AddedRule:
    settings = store.head().settings
    state = _state(store, rule, settings, _learnt(store).get(rule.name))
    return AddedRule(state, _warnings(rule, settings, watchlists))


def _learnt(store: Store) -> dict[str, Learnt]:
    """By rule, the record that was saved last."""
    return {record.rule: record for record in sorted(learning.read(store).values(), key=lambda record: record.at)}


def _warnings(rule: Rule, gallery: GallerySettings, watchlists: Collection[str] | None) -> list[str]:
    """Why the rule may not do what was meant. `watchlists` are those that hold anyone, if a worker has said."""
    found = []
    if watchlists is None:
        found.append("no worker answered, so the names of the lists were not checked")
    else:
        effect = "nobody is known by it" if rule.unknown_to else "the rule does nothing"
        named = rule.unknown_to or (rule.watchlist,)
        found += [
            f"nobody is on a list named {name!r}, so for now {effect}" for name in named if name not in watchlists
        ]
    of_the_list = [other for other in gallery.rules if not rule.unknown_to and other.watchlist == rule.watchlist]
    loud = [other.name for other in of_the_list if not other.silent]
    if 0 < len(loud) < len(of_the_list):
        found.append(f"the list {rule.watchlist!r} has a silent rule, but still raises alerts by {', '.join(loud)}")
    if rule.max_distance == 0 and not rule.unknown_to:
        found.append("at this threshold only an exact copy of a stored face raises an alert")
    if rule.unknown_to and gallery.metric == "cosine" and (rule.max_distance or 0) >= 1:
        found.append("at this threshold nearly every face matches someone, so hardly anyone is a stranger")
    return found


def _set(cluster: Cluster, store: Store, name: str, rule: Rule | None) -> None:
    """As `faceleaf configure`: first G.settings, which is the record, and then the workers' copy in Redis."""
    stored, history = store.head().history, settings_topic.read_history(cluster)
    if history is None or not history.continues(stored):
        raise SetupError("Kafka has lost the gallery's settings; run `faceleaf create` to put them back")
    if (written := history.latest.with_rule(name, rule)) != history.latest:
        settings_topic.append_rule(cluster, written, name)
        history = settings_topic.read_back(cluster, written) or history
    store.set_history(history)
    if history.latest.rule(name) != rule:
        raise SetupError(f"another change of the rules came in between, so {name!r} is not as asked; try again")


def _state(store: Store, rule: Rule, gallery: GallerySettings, learnt: Learnt | None) -> RuleState:
    state = msgspec.convert(dict(rule), RuleState)
    state.alerts, state.wrong_share = learning.marked_wrong(store, rule.name)
    if rule.silent:
        state.state = "silent"
    elif rule.false_alert_rate and learnt and learnt.threshold is not None:
        state.threshold, state.threshold_kind = learnt.threshold, "score"
    else:
        state.state = "learning" if rule.false_alert_rate else "active"
        state.threshold = gallery.max_distance if rule.max_distance is None else rule.max_distance
        state.threshold_kind = "distance"
    if rule.false_alert_rate:
        state.faces_learnt = learnt.faces if learnt else 0
    return state


def _as_distance(min_similarity: float, gallery: GallerySettings, options: Collection[str]) -> float:
    if "max_distance" in options:
        raise BadField("give either `max_distance` or `min_similarity`")
    if gallery.metric != "cosine":
        raise BadField(f"`min_similarity` is for cosine, and the gallery is {gallery.metric}")
    if not -1 <= min_similarity <= 1:
        raise BadField("`min_similarity` must be between -1 and 1")
    return round(1 - min_similarity, 12)


def _local_zone() -> str:
    try:
        if name := get_localzone_name():
            return name
    except LookupError:
        pass
    raise BadField("this machine's timezone has no name; give a timezone, such as Europe/Paris")
