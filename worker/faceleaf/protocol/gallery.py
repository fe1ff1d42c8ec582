"""A gallery's own settings, and the names of its topics."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError, model_validator

from faceleaf import limits
from faceleaf.errors import BadField
from faceleaf.protocol.rules import Rule
from faceleaf.settings import explain

FIXED_AT_CREATION = ("dim", "metric", "model", "shards")
FLEET_PREFIX = "galleries_"  # of the consumer groups of workers for a pattern. No gallery's name has an underscore

# The gateway's, for all galleries.
KEYS_TOPIC = "faceleaf.keys"
SESSIONS_TOPIC = "faceleaf.sessions"


class GallerySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    dim: int = Field(ge=1, le=limits.MAX_DIM, description="Numbers in a vector")
    metric: Literal["cosine", "l2", "l1"] = Field(description="How distance is measured")
    model: str | None = Field(None, min_length=1, description="Embedding model that every vector must name")
    shards: int = Field(1, ge=1, le=limits.MAX_SHARDS, description="Key groups, to spread over a Redis Cluster")

    max_distance: float | None = Field(None, ge=0, description="Threshold: the farthest that counts as a match")
    calibrated_faces: int | None = Field(None, ge=1, description="Gallery size when the threshold was calibrated")
    recall: float = Field(0.99, gt=0, le=1, description="Recall target")
    tree: Literal["lk", "svm"] = Field("lk", description="Kind of tree that the next rebuild grows")
    rebuild_fraction: float = Field(0.2, gt=0, description="Share of changed faces that starts a rebuild")
    max_staleness: float = Field(30, ge=1, description="Seconds that an answer may be behind Kafka")
    memory_budget: ByteSize | None = Field(None, ge=2**29, description="Bytes a worker may use; it keeps only codes")
    min_quality: float | None = Field(None, description="Faces of lower `quality` are refused")
    unnamed_lifetime: float | None = Field(None, gt=0, description="Seconds that a face without a person is kept")
    alert_cooldown: float = Field(60, ge=0, description="Seconds between alerts for one person at one camera")
    thumbnails: bool = Field(False, description="Whether faces and alerts keep their pictures")
    rules: tuple[Rule, ...] = Field((), max_length=limits.MAX_RULES, description="Alert rules; see `faceleaf rule`")

    @model_validator(mode="after")
    def _threshold_fits_metric(self) -> Self:
        if self.metric == "cosine" and self.widest_threshold > 2:
            raise ValueError("max_distance is 1 - similarity under cosine, so it is at most 2")
        return self

    @model_validator(mode="after")
    def _rules_have_own_names(self) -> Self:
        if len({rule.name for rule in self.rules}) < len(self.rules):
            raise ValueError("two rules have the same name")
        return self

    @classmethod
    def of(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise BadField(f"bad gallery setting: {explain(error)}") from None

    def changed(self, **changes: Any) -> Self:
        """A gallery that has no model may still be given one."""
        kept = {name: value for name in FIXED_AT_CREATION if (value := getattr(self, name)) is not None}
        if fixed := [name for name, value in kept.items() if changes.get(name, value) != value]:
            raise BadField(f"{', '.join(fixed)} cannot change after creation; make a second gallery")
        return self.of(**self.model_dump() | changes)

    def takes_model(self, name: str | None) -> bool:
        return self.model in (None, name)

    def with_first_model(self, name: str | None) -> "GallerySettings":
        """These settings as they judge vectors, once an upsert has named this model."""
        return self if self.model or name is None else WithFirstModel.model_construct(**dict(self), first_model=name)

    @property
    def widest_threshold(self) -> float:
        """Of the gallery's and its rules'."""
        return max([self.max_distance or 0, *(rule.max_distance or 0 for rule in self.rules)])

    @property
    def rated_lists(self) -> set[str]:
        """The watchlists that have a rule with a false-alert rate."""
        return {rule.watchlist or "" for rule in self.rules if rule.false_alert_rate}

    def rule(self, name: str) -> Rule | None:
        return next((rule for rule in self.rules if rule.name == name), None)

    def cooldown_ms(self, rule: Rule | None) -> int:
        return round((self.alert_cooldown if rule is None or rule.cooldown is None else rule.cooldown) * 1000)

    def with_rule(self, name: str, rule: Rule | None) -> Self:
        """With this rule in place of any of that name. None removes it."""
        rules = {each.name: each for each in self.rules} | {name: rule}
        return self.changed(rules=[each for each in rules.values() if each is not None])


class WithFirstModel(GallerySettings):
    """Of a gallery without `model`. Its vectors need name none, but may name only the first that an upsert did."""

    first_model: str

    def takes_model(self, name: str | None) -> bool:
        return name in (None, self.first_model)


@dataclass(frozen=True)
class Topics:
    """Topic and consumer-group names. A gallery's name has no dot, so no two galleries share one."""

    gallery: str

    @property
    def events(self) -> str:
        return f"{self.gallery}.events"

    @property
    def search(self) -> str:
        return f"{self.gallery}.search"

    @property
    def replies(self) -> str:
        return f"{self.gallery}.replies"

    @property
    def partials(self) -> str:
        """Internal: slices' answers, on their way to being merged."""
        return f"{self.gallery}.partials"

    @property
    def rejected(self) -> str:
        return f"{self.gallery}.rejected"

    @property
    def sightings(self) -> str:
        return f"{self.gallery}.sightings"

    @property
    def alerts(self) -> str:
        return f"{self.gallery}.alerts"

    @property
    def settings(self) -> str:
        return f"{self.gallery}.settings"

    @property
    def erasures(self) -> str:
        return f"{self.gallery}.erasures"

    @property
    def audit(self) -> str:
        return f"{self.gallery}.audit"

    def webhook_group(self, name: str) -> str:
        return f"{self.alerts}.webhook.{name}"

    @staticmethod
    def group(topic: str) -> str:
        """The consumer group in which workers share `topic`."""
        return f"{topic}.workers"


def group_of(fleet: str, topic: str) -> str:
    """The consumer group in which the fleet of this name shares `topic`, and its other galleries' like topics."""
    return Topics.group(f"{fleet}.{topic.partition('.')[2]}" if fleet else topic)
