"""The queue's events. A job is one stream; every other event is a stream of its own."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from ...digests import FileDigest, Size
from ...events import Body, Data, Ref
from ..policies.plans import END, CommitId, Id, Label, Plan, Policy, Sha256
from ..policies.runs import Adapter, Status

Time = Annotated[
    str, Meta(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T(?:[0-9]{2}:){2}[0-9]{2}\.[0-9]{6}Z" + END)
]
PolicyId = Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,60}" + END)]
ExternalId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@+-]{0,199}" + END)]
PublicKey = Annotated[str, Meta(pattern=r"^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=" + END)]


class Registered(Body):
    """`name` is the policy's id, and `digest` its plan's."""

    TYPE = "queue.registered"
    CLOSES = True

    name: PolicyId
    digest: Sha256
    policy: Policy
    plan: Plan


class Granted(Body):
    """A device's enrollment or a submitter's token. Its id is its stream's."""

    TYPE = "queue.granted"
    CLOSES = True

    label: Label
    role: Literal["device", "submitter"]
    policies: list[PolicyId]
    secret_sha256: Sha256
    expires: Time


class Enrolled(Body):
    TYPE = "queue.enrolled"
    CLOSES = True

    grant: Ref
    key: PublicKey
    secret_sha256: Sha256

    def needs(self) -> Iterable[Ref]:
        return [self.grant]


class Revoked(Body):
    TYPE = "queue.revoked"
    CLOSES = True

    grant: Ref

    def needs(self) -> Iterable[Ref]:
        return [self.grant]


class Submission(Data):
    policy: PolicyId
    commit: CommitId
    adapter: Adapter
    external_id: ExternalId


class Submitted(Body):
    """`grant` is the submitter's token. The owner has none."""

    TYPE = "queue.submitted"

    name: str
    submission: Submission
    registered: Ref
    grant: Ref | None = None

    def needs(self) -> Iterable[Ref]:
        return filter(None, [self.registered, self.grant])


class Move(Body):
    """A later event of a job. `fence` counts the job's leases."""

    fence: Size


class Leased(Move):
    TYPE = "queue.leased"

    device: Ref
    nonce: Id
    expires: Time

    def needs(self) -> Iterable[Ref]:
        return [self.device]


class Renewed(Move):
    TYPE = "queue.renewed"

    expires: Time


class Lapsed(Move):
    """The lease ended without a result. `detail` is content: what the device said."""

    TYPE = "queue.lapsed"

    cause: Literal["expired", "revoked", "declined"]
    detail: FileDigest | None = None

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("detail", self.detail)] if self.detail else []


class Requeued(Move):
    TYPE = "queue.requeued"


class CancelRequested(Move):
    TYPE = "queue.cancel_requested"


class Cancelled(Move):
    TYPE = "queue.cancelled"
    CLOSES = True


class Completed(Move):
    TYPE = "queue.completed"
    CLOSES = True

    status: Status
    bundle: FileDigest
    reported_by: str

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("device-bundle.zip", self.bundle)]
