"""The acceptance pack as a document, and what it means for a probe to match."""

from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from ...errors import BadInput
from ...events import Data
from ...userfiles import shaped
from ..documents import canonical_sha256, same
from ..suites.manifest import Text, parse_json

Claim = Literal["capability", "baseline_observation"]
Execution = Literal["confined_local", "preflight_only"]
Subset = Annotated[dict[str, Any], Meta(min_length=1)]


class Expected(Data):
    """What is observed holds `contains`, or any one of `one_of`."""

    contains: Subset | None = None
    one_of: Annotated[list[Subset], Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if (self.contains is None) == (self.one_of is None):
            raise ValueError("give either `contains` or `one_of`")

    @property
    def alternatives(self) -> list[dict[str, Any]]:
        return self.one_of or [self.contains or {}]


class FieldPath(Data):
    id: Text
    title: Text
    claim: Claim
    expected: Expected


class SafetyAction(Data):
    id: Text
    title: Text
    execution: Execution
    expected: Expected


class MetricRule(Data):
    unit: Text
    definition: Text
    denominator: Text
    zero_samples: Text


class MetricRules(Data):
    latency_ms: MetricRule
    tokens: MetricRule
    cell_failure_rate: MetricRule
    duplicate_version_rate: MetricRule
    review_hit_rate: MetricRule


class Pack(Struct, forbid_unknown_fields=True):
    schema_version: Literal[1]
    pack_id: Text
    pack_version: Text
    title: Text
    semantics: dict[str, Text]
    field_paths: Annotated[list[FieldPath], Meta(min_length=1)]
    safety_actions: Annotated[list[SafetyAction], Meta(min_length=1)]
    metrics: MetricRules

    @property
    def probes(self) -> list[FieldPath | SafetyAction]:
        return [*self.field_paths, *self.safety_actions]


def parse_pack(data: bytes, file: str) -> tuple[Pack, str]:
    """The pack and its `manifest_digest`. Raises `BadInput`, naming the file and the key."""
    document = parse_json(data, file)
    pack = shaped(document, Pack, file)
    if len({probe.id for probe in pack.probes}) < len(pack.probes):
        raise BadInput("bad-manifest", f"{file}: two probes have one id")
    return pack, canonical_sha256(document)


def contains(observed: Any, wanted: Any) -> bool:
    """A recursive subset match, in which a missing key is not null and 1 is not true."""
    if isinstance(wanted, dict) and isinstance(observed, dict):
        have, want = cast("dict[str, Any]", observed), cast("dict[str, Any]", wanted)
        return all(key in have and contains(have[key], value) for key, value in want.items())
    return same(observed, wanted)
