"""What the queue does. Each change is durable in its ledger before anyone hears of it."""

import hmac
import os
import threading
from collections.abc import Generator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from ...ledger.files import lock, write_file
from ...ledger.keys import SigningKey, parse_private_key
from ...ledger.ledger import now
from ...ledger.project import Project, exists
from ...ledger.secrets import Redactor
from ...verify.claims.policies.plans import Policy, bad_key, require_short
from ...verify.claims.queue import jobs, records
from ...verify.claims.queue.jobs import Job
from ...verify.claims.queue.results import open_result
from ...verify.errors import BadInput, Refusal
from ...verify.events import Body
from ...verify.keys import fingerprint
from ...verify.userfiles import read_text
from ...verify.values import encode
from ..policies.planning import approvable
from . import messages as m
from .state import Grant, QueueState

OWNER_TOKEN, ADDRESS = "owner-token", "serving-at"
Role = Literal["owner", "submitter", "device", "enrollment"]


class Caller(NamedTuple):
    role: Role
    grant: Grant | None = None

    def may_use(self, policy: str) -> bool:
        return self.grant is None or policy in self.grant.body.policies


def _later(time: str, seconds: float) -> str:
    return f"{datetime.fromisoformat(time) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S.%fZ}"


def _left(time: str, expires: str) -> float:
    return (datetime.fromisoformat(expires) - datetime.fromisoformat(time)).total_seconds()


class Queue:
    """Methods that take a `Caller` run inside `turn`, whose `time` they share."""

    def __init__(self, folder: str, lease_seconds: float = 60) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        self.folder, self.lease_seconds, self.url = folder, lease_seconds, ""
        if (alone := lock(os.path.join(folder, "serving"), wait=False)) is None:
            raise Refusal("queue-running", f"another process is serving the queue in {folder}")
        self._alone = alone
        with suppress(FileNotFoundError):  # Until we listen, a stranger may hold the old port.
            os.unlink(os.path.join(folder, ADDRESS))
        key_path, token_path = os.path.join(folder, "key"), os.path.join(folder, OWNER_TOKEN)
        if not os.path.exists(key_path):
            if exists(os.path.join(folder, ".stepseal")):
                message = f"{folder} has a ledger and no queue key. Put {key_path} back"
                raise Refusal("no-queue-key", f"{message}, or choose another folder.")
            write_file(key_path, SigningKey().openssh().encode(), 0o600)
        if not os.path.exists(token_path):
            write_file(token_path, f"{m.new_secret()}\n".encode(), 0o600)
        if len(token := read_text(token_path).strip()) < 32:
            raise BadInput("bad-token", f"{token_path} is too short. Delete it to get a new one.")
        self._owner = m.hashed(token)
        self.key = parse_private_key(read_text(key_path), key_path)
        self.project = Project.at(folder, key=self.key)
        self.ledger = self.project.ledger
        if self.ledger.select("n = 0")[0].events[0].signer != self.key.signer:
            message = f"{key_path} is not the key that began this queue. Put that one back"
            raise Refusal("no-queue-key", f"{message}, or choose another folder.")
        self.state = QueueState(self.ledger)
        self.last_seen: dict[str, str] = {}
        self.time = now()
        self._lock = threading.Lock()
        self._redactor = Redactor()
        self._unsure = False

    def close(self) -> None:
        self.project.close()
        os.close(self._alone)

    @contextmanager
    def turn(self) -> Generator[None]:
        """One request at a time. Nobody sees a lease that has run out or lost its device."""
        with self._lock:
            self.time = now()
            if self._unsure:
                self.state, self._unsure = QueueState(self.ledger), False
            for job in [self.state.jobs[id_] for id_ in self.state.active]:
                if (holder := self.state.holder(job)) and holder.revoked:
                    self._move(job, records.Lapsed(job.fence, "revoked"))
                elif job.expires <= self.time:
                    self._move(job, records.Lapsed(job.fence, "expired"))
            yield

    def _record(self, body: Body, stream: str | None = None) -> str:
        self._unsure = True  # A write that fails may have reached the disk all the same.
        (event,) = self.ledger.append([body], stream, [self.time])
        self.state.apply(event)
        self._unsure = False
        return event.stream

    def _move(self, job: Job, body: records.Move) -> Job:
        jobs.advance(job, body, self.time)
        return self.state.jobs[self._record(body, job.id)]

    def identify(self, secret: str) -> Caller:
        digest = m.hashed(secret)
        if hmac.compare_digest(digest, self._owner):
            return Caller("owner")
        if digest not in self.state.by_secret:
            raise Refusal("unauthenticated", "the queue does not know this token")
        grant, is_device = self.state.by_secret[digest]
        role = "device" if is_device else "enrollment"
        role = "submitter" if grant.body.role == "submitter" else role
        if grant.revoked:
            raise Refusal("revoked", f"the owner has revoked this {role}")
        if not is_device and grant.enrolled:
            raise Refusal("enrollment-used", "this enrollment was used. Ask the owner for another.")
        if not is_device and grant.body.expires <= self.time:
            raise Refusal("expired", f"this {role} has expired. Ask the owner for another.")
        self.last_seen[grant.id] = self.time
        return Caller(role, grant)

    def register(self, policy: Policy) -> records.Registered:
        # JSON may need twice the room of the same policy in TOML.
        require_short(len(encode(policy)) // 2, "the policy")
        plan = approvable(policy, "the policy")
        if plan.mode != "actions":
            raise bad_key("the policy", "mode", 'must be "actions": the queue grades no checks')
        stem, digest, revision = jobs.stem_for(plan), plan.digest, 1
        while known := self.state.policies.get(f"{stem}{revision}"):
            if known[1].digest == digest:
                return known[1]
            revision += 1
        self._record(body := records.Registered(f"{stem}{revision}", digest, policy, plan))
        return body

    def _require_policy(self, caller: Caller, policy: str) -> None:
        if not caller.may_use(policy):
            raise Refusal("forbidden", f"this token is not for the policy {policy}")
        if policy not in self.state.policies:
            known = ", ".join(list(self.state.policies)[-10:]) or "none"
            raise Refusal("unknown-policy", f"no policy has the id {policy}. Registered: {known}")

    def grant(self, caller: Caller, asked: m.GrantRequest) -> m.Credential:
        for policy in asked.policies:
            self._require_policy(caller, policy)
        secret, expires = m.new_secret(), _later(self.time, asked.seconds)
        scope, label = sorted(set(asked.policies)), self._redactor.text(asked.label)[:200]
        id_ = self._record(records.Granted(label, asked.role, scope, m.hashed(secret), expires))
        return m.Credential(id_, asked.role, self.url, self.key.signer, scope, expires, secret)

    def revoke(self, grant_id: str) -> Grant:
        if (grant := self.state.grants.get(grant_id)) is None:
            raise Refusal("not-found", f"no device, enrollment or token has the id {grant_id}")
        if not grant.revoked:
            self._record(records.Revoked(grant.ref))
        return grant

    def submit(self, caller: Caller, submission: records.Submission) -> Job:
        self._require_policy(caller, submission.policy)
        if known := self.state.by_external_id.get(submission.external_id):
            if self.state.jobs[known].submission != submission:
                message = "was submitted with another policy, commit or adapter"
                raise Refusal("conflict", f"the external id {submission.external_id} {message}")
            return self.state.jobs[known]
        if self._redactor.find(submission.external_id.encode()):
            raise BadInput("malformed", "`external_id` looks like a credential")
        policy = self.state.policies[submission.policy][0]
        by = caller.grant and caller.grant.ref
        return self.state.jobs[
            self._record(records.Submitted(jobs.name_for(submission), submission, policy, by))
        ]

    def job(self, caller: Caller, job_id: str) -> Job:
        job = self.state.jobs.get(job_id)
        if job is None or not caller.may_use(job.submission.policy):
            raise Refusal("not-found", f"no job has the id {job_id}")
        return job

    def cancel(self, job: Job, fence: int) -> Job:
        if job.state in ("cancelling", "cancelled") and fence == job.fence:
            return job
        kind = records.CancelRequested if job.state == "running" else records.Cancelled
        return self._move(job, kind(fence))

    def requeue(self, job: Job, fence: int) -> Job:
        return self._move(job, records.Requeued(fence))

    def enroll(self, grant: Grant, asked: m.EnrollRequest) -> m.Signed:
        if asked.secret_sha256 in (*self.state.by_secret, self._owner):
            raise Refusal("conflict", "this device token is in use")
        self._record(records.Enrolled(grant.ref, asked.key, asked.secret_sha256))
        welcome = m.Welcome(grant.id, asked.nonce, asked.key, self.ledger.id, grant.body.policies)
        return m.sign(self.key, welcome)

    def lease(self, device: Grant, asked: m.LeaseRequest) -> m.Offer:
        state = self.state
        for policy, digest in asked.policies.items():
            self._require_policy(Caller("device", device), policy)
            if state.policies[policy][1].digest != digest:
                message = f"the queue's {policy} is not the policy that this device has approved."
                raise Refusal("policy-not-approved", f"{message} Check its `trusted_base`.")
        held = (state.jobs[id_] for id_ in state.active)
        mine = (j for j in held if j.lease and j.lease.device == device.enrolled)
        job = next((j for j in mine if j.lease and j.lease.nonce == asked.nonce), None)
        if job is None:
            lines = (state.waiting[policy] for policy in asked.policies)
            heads = [state.jobs[next(iter(line))] for line in lines if line]
            if not heads or device.enrolled is None:
                return m.Offer(None)
            job = min(heads, key=lambda head: head.updated)
            expires = _later(self.time, self.lease_seconds)
            job = self._move(
                job, records.Leased(job.fence + 1, device.enrolled, asked.nonce, expires)
            )
        assignment = m.Assignment(
            device.id, asked.nonce, self.ledger.id, job.id, job.submission,
            state.policy_of(job).digest, job.fence, _left(self.time, job.expires),
        )  # fmt: skip
        return m.Offer(m.sign(self.key, assignment))

    def _held(self, device: Grant, job_id: str, fence: int, beat: m.Heartbeat | None) -> Job:
        job = self.job(Caller("device", device), job_id)
        if self.state.holder(job) is not device:
            raise Refusal("stale-lease", "this device does not hold the job's lease")
        jobs.require_lease(job, fence, self.time)
        facts = (job.submission.commit, self.state.policy_of(job).digest)
        if beat and (beat.commit, beat.policy_digest) != facts:
            raise Refusal("stale-lease", "the lease is for another commit or policy")
        return job

    def heartbeat(self, device: Grant, job_id: str, beat: m.Heartbeat) -> m.Signed:
        job = self._held(device, job_id, beat.fence, beat)
        # Beats come often so that a cancellation is heard soon. Not each needs an event.
        if job.state == "running" and _left(self.time, job.expires) < self.lease_seconds * 0.7:
            job = self._move(job, records.Renewed(job.fence, _later(self.time, self.lease_seconds)))
        left, cancel = _left(self.time, job.expires), job.state == "cancelling"
        return m.sign(self.key, m.Renewal(device.id, beat.nonce, job.id, job.fence, left, cancel))

    def decline(self, device: Grant, job_id: str, asked: m.Decline) -> Job:
        job = self._held(device, job_id, asked.fence, asked)
        detail = self.ledger.content.put(self._redactor.mask(asked.reason.encode()))
        return self._move(job, records.Lapsed(job.fence, "declined", detail))

    def complete(self, device: Grant, job_id: str, fence: int, data: bytes) -> Job:
        """Takes its own turns: a large bundle must not hold up the heartbeats of others."""
        with self.turn():
            job = self._held(device, job_id, fence, None)
            plan = self.state.policy_of(job).plan
        report = open_result(data, device.key, self.ledger.id, job, plan)
        with self.turn():
            job = self._held(device, job_id, fence, None)
            bundle, signer = self.ledger.content.put(data), fingerprint(device.key)
            return self._move(job, records.Completed(fence, report.status, bundle, signer))
