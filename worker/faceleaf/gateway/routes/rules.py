"""Alert rules."""

from msgspec import Struct
from msgspec.structs import asdict

from faceleaf.errors import BadField
from faceleaf.gateway.audit import Act
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, endpoint
from faceleaf.protocol.rules import AddedRule, RuleState


class RuleName(Fields):
    name: str


class RuleRequest(RuleName):
    watchlist: str | None = None
    unknown_to: list[str] | None = None
    silent: bool | None = None
    cameras: list[str] | None = None
    hours: str | None = None
    days: str | None = None
    timezone: str | None = None
    max_distance: float | None = None
    min_similarity: float | None = None
    false_alert_rate: float | None = None
    cooldown: float | None = None

    def __post_init__(self) -> None:
        if (self.hours or self.days) and self.timezone is None:  # the gateway's own zone may not be the caller's
            raise BadField("`hours` and `days` need a `timezone`, such as Europe/Paris")


class Rules(Struct):
    rules: list[RuleState]


@endpoint("GET", f"{GALLERY}/rules", "monitor")
async def list_rules(call: Call) -> Rules:
    """The alert rules, each with its state, its threshold, and the share of its alerts that were marked wrong."""
    return Rules(await call.read(lambda client: client.rules(), is_current=False))


@endpoint("POST", f"{GALLERY}/rules")
async def add_rule(call: Call, body: RuleRequest) -> AddedRule:
    """Add a rule, or replace the one of that name. `warnings` says why it may not do what was meant."""
    await call.audit(Act("add_rule", detail={"rule": body.name}))
    return await call.read(lambda client: client.add_rule(**asdict(body)), is_current=False)


@endpoint("POST", f"{GALLERY}/rules/remove")
async def remove_rule(call: Call, body: RuleName) -> Rules:
    """Remove a rule, and list those that are left."""
    await call.audit(Act("remove_rule", detail={"rule": body.name}))
    await call.read(lambda client: client.remove_rule(body.name), is_current=False)
    return await list_rules(call)
