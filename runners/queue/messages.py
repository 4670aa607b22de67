"""What the queue and its callers say to each other, and how the queue signs its part."""

import secrets
from hashlib import sha256
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from ...ledger.keys import SigningKey
from ...verify import values
from ...verify.claims.policies.plans import CommitId, Id, Label, Plan, Sha256
from ...verify.claims.policies.runs import Report, Status
from ...verify.claims.queue.jobs import State
from ...verify.claims.queue.records import PolicyId, PublicKey, Submission
from ...verify.digests import Size, b64, unb64
from ...verify.errors import Malformed, Refusal
from ...verify.keys import is_signed


class Message(Struct, forbid_unknown_fields=True):
    pass


class ErrorDetail(Message):
    code: str
    message: str


class Error(Message):
    ok: Literal[False]
    error: ErrorDetail


class PolicyText(Message):
    """A policy as it is written in its repository."""

    toml: str


class PolicyView(Message):
    id: str
    digest: str
    plan: Plan


class GrantRequest(Message):
    """`seconds` is how long an enrollment may wait to be used, or a submitter's token lasts."""

    label: Label
    role: Literal["device", "submitter"]
    policies: Annotated[list[PolicyId], Meta(min_length=1, max_length=1000)]
    seconds: Annotated[int, Meta(ge=1, le=366 * 86400)] = 3600


class Credential(Message):
    """Shown once. For a device, this is the enrollment file."""

    id: str
    role: Literal["device", "submitter"]
    url: str
    queue_key: PublicKey
    policies: list[str]
    expires: str
    secret: str


class GrantView(Message):
    id: str
    label: str
    role: Literal["device", "submitter"]
    policies: list[str]
    state: Literal["unused", "active", "expired", "revoked"]
    expires: str | None
    fingerprint: str | None
    last_seen: str | None


class JobView(Message):
    """`result` is device-reported: a device that is compromised can lie."""

    id: str
    submission: Submission
    state: State
    fence: int
    device: str | None
    submitted: str
    updated: str
    attention: str | None
    result: Status | None
    reported_by: str | None


class Jobs(Message):
    """Newest first. `next` is the `before` of the following page."""

    jobs: list[JobView]
    next: int | None


class Happening(Message):
    time: str
    type: str
    fence: int | None


class JobEvidence(Message):
    job: JobView
    history: list[Happening]
    report: Report | None
    error: str | None
    log_ends: dict[str, str]


class Overview(Message):
    fingerprint: str
    counts: dict[str, int]
    policies: list[PolicyView]
    grants: list[GrantView]


class Decision(Message):
    """The job's `fence` as the owner saw it, so that a decision cannot hit a later lease."""

    fence: Size


class EnrollRequest(Message):
    key: PublicKey
    secret_sha256: Sha256
    nonce: Id


class LeaseRequest(Message):
    """`policies` has the plan's digest that the device has approved for each id.

    Asking again with the same `nonce` gives the same lease, so a lost answer loses no job.
    """

    policies: dict[PolicyId, Sha256]
    nonce: Id


class Heartbeat(Message):
    fence: Size
    commit: CommitId
    policy_digest: Sha256
    nonce: Id


class Decline(Heartbeat):
    reason: Annotated[str, Meta(max_length=1000)]


class Signed(Message):
    """`payload` is JSON. `signature` is Ed25519 over "stepseal queue v1\\nKIND\\n" and that."""

    payload: str
    signature: str


class Offer(Message):
    assignment: Signed | None


class Answer(Message):
    """It repeats the device's nonce, so an old one cannot be played again."""

    device: str
    nonce: str


class Welcome(Answer):
    key: str
    queue: str
    policies: list[str]


class Assignment(Answer):
    queue: str
    job: Id
    submission: Submission
    policy_digest: str
    fence: int
    seconds: float


class Renewal(Answer):
    job: str
    fence: int
    seconds: float
    cancel: bool


A = TypeVar("A", bound=Answer)


def _message(kind: type[Answer], payload: str) -> bytes:
    return f"stepseal queue v1\n{kind.__name__}\n{payload}".encode()


def sign(key: SigningKey, answer: Answer) -> Signed:
    payload = values.encode(answer).decode()
    return Signed(payload, b64(key.sign(_message(type(answer), payload))))


def open_signed(signed: Signed, kind: type[A], queue_key: str, device: str, nonce: str) -> A:
    """The answer, if the pinned key gave it to this device for this request."""
    try:
        if is_signed(queue_key, _message(kind, signed.payload), unb64(signed.signature)):
            answer = values.decode(signed.payload.encode(), kind)
            if (answer.device, answer.nonce) == (device, nonce):
                return answer
    except Malformed:
        pass
    raise Refusal("not-signed", "the answer is not one that the pinned key signed for this request")


def new_secret() -> str:
    return "ssq_" + secrets.token_hex(32)


def new_nonce() -> str:
    return secrets.token_hex(16)


def hashed(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()
