"""A policy as its owner writes it, and the plan that follows from it."""

import posixpath
import re
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta

from ... import values
from ...errors import BadInput
from ...events import Data
from ...userfiles import parse_toml

POLICY_BYTES = 64 << 10
ALL_LOGS_BYTES = 64 << 20

END = r"(?![\s\S])"  # `$` would let a final line break through, and JSON Schema has no \Z.
Mode = Literal["actions", "verify"]
Arch = Literal["amd64", "arm64"]
Label = Annotated[str, Meta(min_length=1, max_length=200)]
StepId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}" + END)]
CommitId = Annotated[str, Meta(pattern=r"^(?:[0-9a-f]{40}|[0-9a-f]{64})" + END)]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}" + END)]
Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}" + END)]


class Limits(Data):
    cpus: Annotated[float, Meta(ge=0.01, le=1024)]
    memory_mib: Annotated[int, Meta(ge=16, le=1 << 22)]
    timeout_sec: Annotated[int, Meta(ge=1, le=7 * 86400)]
    log_bytes: Annotated[int, Meta(ge=1, le=ALL_LOGS_BYTES)]
    storage_mib: Annotated[int, Meta(ge=1, le=1 << 22)] | None = None
    pids: Annotated[int, Meta(ge=16, le=1 << 20)] | None = None


class Step(Data, kw_only=True):
    id: StepId
    argv: Annotated[list[str], Meta(min_length=1)]
    cwd: str = "."
    env: dict[str, str] = {}


class Check(Step, kw_only=True):
    required: bool = True
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 1


class Policy(Data):
    version: Literal[1]
    name: Label
    repository: Label
    mode: Mode
    image: str
    platform: Literal["linux"]
    arch: Arch
    limits: Limits
    steps: Annotated[list[Step], Meta(max_length=100)] = []
    checks: Annotated[list[Check], Meta(max_length=100)] = []


class Caps(Data):
    millicpus: int
    memory_mib: int
    timeout_sec: int
    log_bytes: int
    storage_mib: int
    pids: int


class PlannedStep(Data):
    id: str
    argv: list[str]
    cwd: str
    env: dict[str, str]
    required: bool
    weight: int


class Plan(Data):
    """A policy with nothing left to a default, and one spelling for each value."""

    name: str
    repository: str
    mode: Mode
    image: str
    arch: Arch
    caps: Caps
    steps: list[PlannedStep]

    @property
    def digest(self) -> str:
        """The same for a policy in TOML and in JSON, however it is laid out."""
        return sha256(values.encode(self)).hexdigest()


def bad_key(source: str, key: str, reason: str) -> BadInput:
    return BadInput("bad-policy", f"{source}: `{key}` {reason}")


def require_short(size: int, source: str) -> None:
    if size > POLICY_BYTES:
        raise BadInput("bad-policy", f"{source} is over the limit of {POLICY_BYTES:,} bytes")


def policy_of_text(text: str, source: str) -> Policy:
    require_short(len(text.encode()), source)
    return parse_toml(text.removeprefix("\ufeff"), Policy, source)


def plan_of(policy: Policy, source: str) -> Plan:
    """Raises `BadInput`, naming the key."""
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", policy.image):
        reason = "must be a local image's full id (sha256: and 64 hex digits), since a tag can move"
        hint = "See: docker image inspect --format '{{.Id}}' IMAGE"
        raise bad_key(source, "image", f"{reason}. {hint}")
    key, other = ("steps", "checks") if policy.mode == "actions" else ("checks", "steps")
    listed: list[Step] = getattr(policy, key)
    if getattr(policy, other):
        raise bad_key(source, other, f'has no place with mode = "{policy.mode}". Use `{key}`.')
    if not listed:
        raise bad_key(source, key, "must list at least one")
    steps = [_planned(step, source, f"{key}[{at}]") for at, step in enumerate(listed)]
    for at, step in enumerate(steps):
        if any(step.id == earlier.id for earlier in steps[:at]):
            raise bad_key(source, f"{key}[{at}].id", f"repeats {step.id}")
    if not any(step.required for step in steps):
        raise bad_key(source, "checks", "needs one that is `required`, or every commit would pass")
    limits = policy.limits
    if limits.log_bytes * len(steps) > ALL_LOGS_BYTES:
        reason = f"is for each of the {key}, and together they may keep {ALL_LOGS_BYTES:,} bytes"
        raise bad_key(source, "limits.log_bytes", reason)
    caps = Caps(
        round(limits.cpus * 1000), limits.memory_mib, limits.timeout_sec, limits.log_bytes,
        limits.storage_mib or limits.memory_mib // 2, limits.pids or 256,
    )  # fmt: skip
    return Plan(policy.name, policy.repository, policy.mode, policy.image, policy.arch, caps, steps)


def _planned(step: Step, source: str, key: str) -> PlannedStep:
    cwd = posixpath.normpath(step.cwd)
    if cwd.startswith("/") or cwd.split("/")[0] == ".." or re.search(r"[\0\\]", cwd):
        raise bad_key(source, f"{key}.cwd", "must be a folder inside the snapshot, such as src/app")
    if not step.argv[0] or any("\0" in word for word in step.argv):
        raise bad_key(source, f"{key}.argv", "must name a program, and hold no NUL character")
    for name, value in step.env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
            raise bad_key(source, f"{key}.env.{name}", "is not a valid environment variable")
    required, weight = (step.required, step.weight) if isinstance(step, Check) else (True, 1)
    return PlannedStep(step.id, step.argv, cwd, dict(sorted(step.env.items())), required, weight)
