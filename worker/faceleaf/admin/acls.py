"""What to ask of those who run Kafka and Redis: a gallery's topics, and the least ACLs for each kind of user."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from faceleaf.admin import topics
from faceleaf.errors import BadField
from faceleaf.kafka import Acl, Cluster
from faceleaf.kafka.backends import readers_group
from faceleaf.protocol.gallery import FLEET_PREFIX, KEYS_TOPIC, SESSIONS_TOPIC, Topics
from faceleaf.store import keys

_REDIS_COMMANDS = (
    "+@hash +@list +@sortedset +@stream -@dangerous +get +set +del +unlink +exists +pexpire +pttl "
    "+eval +evalsha +time +info +ping +select"
)
_REDIS_ADMINISTRATION = "+scan +rename +script|load"
_REDIS_CLUSTER = "+cluster|slots +command +asking"


class Role(NamedTuple):
    description: str
    acls: list[Acl]
    extends: str | None = None  # a role whose ACLs it needs too


def roles(gallery: str) -> dict[str, Role]:
    """By the name that `faceleaf grant` takes."""
    names = Topics(gallery)
    consumed = [names.events, names.search, names.sightings]
    read_replies = Acl("Read", [names.replies], prefixed=True)
    describe_configs = Acl("DescribeConfigs", [plan.name for plan in topics.plans(gallery)])
    # librdkafka looks up a group even to read outside one. Without this ACL it works, but fills the broker's log.
    look_up = Acl("Describe", [readers_group(gallery)], "group")

    def role(description: str, *acls: Acl, extends: str | None = None) -> Role:
        reads = any(acl.operation == "Read" for acl in acls)
        return Role(description, [*acls, look_up] if reads else [*acls], extends)

    return {
        "camera": role("camera, which sends sightings and heartbeats", Acl("Write", [names.sightings])),
        "editor": role(
            "writer of faces, which can also rename, delete and erase anyone",
            Acl("Write", [names.events, names.sightings]),
        ),
        "sighting-sender": role("sender of sightings, which can change no face", Acl("Write", [names.sightings])),
        "checked-writer": role(
            "checked writer, optional for any sender: it learns of its own refused writes",
            Acl("Read", [names.settings, names.rejected]),
        ),
        "searcher": role(
            "searcher",
            Acl("Write", [names.search]),
            read_replies,
            Acl("Read", [f"{names.replies}."], "group", prefixed=True),  # Spring reads its replies in a group
        ),
        "monitor": role("monitor, which reads alerts and rejections", Acl("Read", [names.alerts, names.rejected])),
        "worker": role(
            "worker",
            Acl("Read", [*consumed, names.alerts, names.rejected, names.settings, names.erasures]),
            Acl("Read", [names.group(topic) for topic in consumed], "group"),
            Acl("Describe", [FLEET_PREFIX], "group", prefixed=True),  # to take over from workers for a pattern
            Acl("Write", [names.rejected, names.alerts, names.erasures]),
            Acl("Write", [names.replies], prefixed=True),
            describe_configs,
        ),
        "sliced-worker": role(
            "sliced worker, besides a worker's; without Create, make the partials topic like the replies'",
            Acl("Create", [names.partials]),
            Acl("Read", [names.partials]),
            Acl("Write", [names.partials]),
            Acl("Read", [f"{names.group(topic)}." for topic in (names.search, names.partials)], "group", prefixed=True),
            extends="worker",
        ),
        "pattern-worker": role(
            "pattern worker, for --galleries, besides a worker's for each gallery",
            Acl("Read", [FLEET_PREFIX], "group", prefixed=True),
            extends="worker",
        ),
        "verdict-worker": role(
            "verdict worker, besides a worker's, which learns from verdicts that programs send straight to Kafka",
            Acl("Write", [names.events]),
            extends="worker",
        ),
        "configurer": role(
            "configurer, who runs configure, rule and calibrate --save",
            Acl("Read", [names.settings]),
            Acl("Write", [names.settings]),
            Acl("Describe", [names.events]),  # `calibrate` first waits until Redis has them all
        ),
        "restorer": role(
            "restorer, who runs create, migrate, restore and reattach, and also needs a worker's",
            Acl("Write", [names.events, names.settings]),
            Acl("Delete", [names.events]),
            Acl("Describe", [names.audit]),
            extends="worker",
        ),
        "gateway": role(
            "gateway",
            Acl("Read", [KEYS_TOPIC, SESSIONS_TOPIC, names.settings, names.erasures]),
            Acl("Read", [names.rejected, names.alerts, names.audit]),
            read_replies,
            Acl("Read", [names.webhook_group("")], "group", prefixed=True),
            Acl("Write", [SESSIONS_TOPIC, names.events, names.search, names.sightings, names.audit, names.settings]),
            Acl("Write", [names.rejected]),
            Acl("Describe", [names.group(names.sightings)], "group"),  # to tell whether sightings wait
            Acl("Describe", [FLEET_PREFIX], "group", prefixed=True),
            describe_configs,
        ),
        "key-admin": role(
            "key administrator, who runs key add, list and revoke",
            Acl("Read", [KEYS_TOPIC]),
            Acl("Write", [KEYS_TOPIC]),
            Acl("Describe", [SESSIONS_TOPIC]),
        ),
    }


def grant(cluster: Cluster, user: str, wanted: Collection[str]) -> None:
    """Adds the roles' ACLs on the cluster's gallery to a Kafka account. It takes none away."""
    name = user.removeprefix("User:")
    if not name or name == "*":
        raise BadField("name one Kafka account: to Kafka, * stands for everyone")
    known = roles(cluster.settings.gallery)
    cluster.allow(f"User:{name}", [acl for role in _with_extended(known, wanted) for acl in known[role].acls])


def redis_rule(gallery: str, wanted: Collection[str]) -> str | None:
    """For `ACL SETUSER`, or None if these roles need no Redis."""
    held = _with_extended(roles(gallery), wanted)
    if not held & {"worker", "gateway", "configurer"}:
        return None
    rule = f"~{keys.pattern(gallery)} {_REDIS_COMMANDS}"
    return f"{rule} {_REDIS_ADMINISTRATION}" if "restorer" in held else rule


def _with_extended(known: dict[str, Role], wanted: Collection[str]) -> set[str]:
    return {*wanted, *(base for role in wanted if (base := known[role].extends))}


def order_sheet(gallery: str, partitions: int) -> Iterator[str]:
    """Each line that is not a comment completes the command that its section names."""
    yield "# Topics: kafka-topics.sh --create ..."
    yield from map(_topic_arguments, topics.plans(gallery, partitions))
    yield "\n# With a gateway, once for all galleries:"
    yield from (f"# {_topic_arguments(plan)}" for plan in topics.GATEWAY_PLANS)
    yield f"\n# On three brokers or more, add --replication-factor {topics.REPLICAS} --config min.insync.replicas=2"

    for role in roles(gallery).values():
        yield f"\n# ACLs of a {role.description}: kafka-acls.sh --add --allow-principal User:NAME ..."
        yield from map(_acl_arguments, role.acls)

    yield "\n# Redis rule of a worker or gateway: ACL SETUSER NAME on >PASSWORD ..."
    yield str(redis_rule(gallery, ["worker"]))
    yield f"# For create, migrate, restore and drop, add {_REDIS_ADMINISTRATION}"
    yield f"# On a Redis Cluster, add {_REDIS_CLUSTER}"


def _topic_arguments(plan: topics.TopicPlan) -> str:
    configs = " ".join(f"--config {key}={value}" for key, value in plan.configs.items())
    return f"--topic {plan.name} --partitions {plan.partitions} {configs}"


def _acl_arguments(acl: Acl) -> str:
    pattern = ["--resource-pattern-type prefixed"] if acl.prefixed else []
    return " ".join([f"--operation {acl.operation}", *(f"--{acl.kind} {name}" for name in acl.names), *pattern])
