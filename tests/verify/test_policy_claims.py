"""Correctly signed bundles that lie about a policy, a run or a job."""

import copy
import time
import zipfile
from contextlib import closing

import pytest
from containers import Repo, policy, step
from forging import Forgery, write_zip
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert
from msgspec.structs import replace
from people import Person
from queues import NO_OP, NoOp
from stepseal.ledger.audit import audit
from stepseal.ledger.keys import SigningKey
from stepseal.ledger.project import Project
from stepseal.ledger.receive import open_intact
from stepseal.runners.policies.planning import make_order
from stepseal.runners.policies.repository import Repository
from stepseal.runners.policies.running import run_order
from stepseal.runners.queue import messages as m
from stepseal.runners.queue.service import Caller, Queue
from stepseal.runners.queue.views import bundle_of
from stepseal.verify.claims import queue as queue_claims
from stepseal.verify.claims.policies.plans import Policy
from stepseal.verify.claims.policies.runs import CiJob, StepRan, Ticket, grade
from stepseal.verify.claims.queue import results
from stepseal.verify.claims.queue.jobs import name_for
from stepseal.verify.claims.queue.records import Revoked, Submission
from stepseal.verify.errors import Refusal
from stepseal.verify.events import Stream
from stepseal.verify.keys import fingerprint
from stepseal.verify.trust import Trust
from stepseal.verify.verdict import judge_bundle

KEY = SigningKey()
CHECKS = [step("style", "false", required=False, weight=2), step("unit", "false", weight=5)]


def problems(path, key=KEY):
    with open_intact(path) as bundle:
        verdict = judge_bundle(bundle, Trust({fingerprint(key.signer): ""}))
    return {(problem.check, problem.code) for problem in verdict.problems}


def run_bundle(folder, fields, ticket=None):
    repo = Repo(Person(folder, "owner")).approve(fields)
    repository = Repository(str(repo.path))
    order = make_order(repository, fields["mode"], repo.base, repo.base, repo.sha256)
    with Project.at(folder, key=KEY) as project:
        ticket = ticket and ticket(repo.base)
        ci = ticket and CiJob("script", "b1")
        run = run_order(
            project, repository, order, lambda: None, ci=ci, ticket=ticket, engine=NO_OP
        )
        (folder / "run.zip").write_bytes(bundle_of(project, run.id))
    return folder / "run.zip", order


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPSEAL_HOME", str(folder := tmp_path_factory.mktemp("run")))
        return run_bundle(folder, policy(CHECKS, mode="verify"))


def order_of(forgery):
    return forgery.bodies("policy.started")[0]["order"]


def report_of(forgery):
    return forgery.bodies("policy.finished")[0]["report"]


def renumber(forgery):
    positions = {}
    for event in forgery.events:
        event["pos"] = positions[event["stream"]] = positions.get(event["stream"], -1) + 1


def drop(forgery, kind, index=0):
    forgery.events.remove([event for event in forgery.events if event["type"] == kind][index])
    renumber(forgery)


def repeat(forgery, kind, **change):
    event = [event for event in forgery.events if event["type"] == kind][-1]
    again = copy.deepcopy(event) | {"id": "f" * 64}
    again["body"] |= change
    forgery.events.insert(forgery.events.index(event) + 1, again)
    renumber(forgery)


def test_an_honest_failure_fails_only_the_outcome(failed_run, tmp_path):
    assert problems(failed_run[0]) == {("O3", "policy-not-passed")}
    assert problems(Forgery(failed_run[0]).write(tmp_path / "f.zip", KEY)) == problems(
        failed_run[0]
    )


@pytest.mark.parametrize(
    ("lie", "code"),
    [
        (lambda f: report_of(f).update(status="passed"), "false-report"),
        (lambda f: report_of(f).update(score=7), "false-report"),
        (lambda f: report_of(f).update(out_of=2), "false-report"),
        (lambda f: report_of(f).update(head="1" * 40), "false-report"),
        (lambda f: report_of(f).update(image="sha256:" + "1" * 64), "false-report"),
        (lambda f: report_of(f)["steps"][0].update(log_truncated=True), "false-report"),
        (lambda f: order_of(f)["plan"]["steps"][1].update(required=False), "false-plan"),
        (lambda f: order_of(f)["plan"]["steps"][1].update(argv=["true"]), "false-plan"),
        (lambda f: order_of(f)["plan"]["caps"].update(memory_mib=4096), "false-plan"),
        (lambda f: order_of(f).update(source=order_of(f)["source"] + "#"), "false-policy-digest"),
        (lambda f: order_of(f).update(source="["), "false-plan"),
        (lambda f: f.bodies("policy.started")[0].update(name="Release gate"), "false-plan"),
        (lambda f: order_of(f).update(head="1" * 40), "false-plan"),
        (lambda f: order_of(f).update(path="../verify.toml"), "false-plan"),
        (lambda f: f.bodies("policy.finished")[0].update(ended_by="cancelled"), "false-ending"),
        (lambda f: drop(f, "policy.step", 1), "false-ending"),
        (lambda f: f.bodies("policy.step")[0].update(milliseconds=120_001), "cap-ignored"),
        (lambda f: drop(f, "policy.step"), "unplanned-step"),
        (lambda f: repeat(f, "policy.step", exit_code=0), "unplanned-step"),
        (lambda f: f.bodies("policy.step")[0].update(ended_by="timed_out"), "unplanned-step"),
        (lambda f: repeat(f, "policy.started"), "policy-out-of-order"),
    ],
)
def test_a_false_run_fails_claims(failed_run, tmp_path, lie, code):
    lie(forgery := Forgery(failed_run[0]))
    assert ("C7", code) in problems(forgery.write(tmp_path / "f.zip", KEY))


@pytest.mark.parametrize("cause", [{}, {"ended_by": "timed_out"}])
def test_a_failed_advisory_check_cannot_be_left_out(tmp_path, cause):
    checks = [step("unit", "true"), step("style", "false", required=False)]
    forgery = Forgery(run_bundle(tmp_path, policy(checks, mode="verify"))[0])
    del forgery.content["objects/" + forgery.bodies("policy.step")[1]["log"][7:]]
    drop(forgery, "policy.step", 1)
    report_of(forgery)["steps"][1]["status"] = "not_run"
    forgery.bodies("policy.finished")[0].update(cause)
    assert problems(forgery.write(tmp_path / "f.zip", KEY)) == {("C7", "false-ending")}


def test_a_step_that_ends_late_has_timed_out(tmp_path, monkeypatch):
    monkeypatch.setattr(NoOp, "run", lambda *_: (time.sleep(1.01) or 0, None))
    path, _ = run_bundle(tmp_path, policy([step("unit", "true")], timeout_sec=1))
    assert problems(path) == {("O3", "policy-not-passed")}


def test_an_execution_policy_that_was_not_approved_fails_claims(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSEAL_HOME", str(tmp_path))
    forgery = Forgery(run_bundle(tmp_path, policy([step("unit", "true")]))[0])
    order_of(forgery)["pinned"] = False
    assert ("C7", "false-plan") in problems(forgery.write(tmp_path / "f.zip", KEY))


def test_a_check_that_did_not_run_has_not_passed(failed_run):
    order, log = failed_run[1], "blake3:" + "0" * 64
    style, unit = StepRan("style", 0, 1, log, 0), StepRan("unit", 0, 1, log, 0)
    report = grade(order, [style], None)
    assert (report.status, report.score, report.out_of) == ("failed", 2, 7)
    assert grade(order, [style, unit], None).status == "passed"
    assert grade(order, [style, unit], "cancelled").status == "cancelled"
    unit.ended_by = "out_of_memory"
    assert grade(order, [style, unit], None).status == "out_of_memory"


@pytest.fixture(scope="module")
def failed_job(tmp_path_factory):
    """The bundle of a job that failed on its second lease, and the queue's key."""
    folder, fields = tmp_path_factory.mktemp("job"), policy([step("unit", "false")])
    with pytest.MonkeyPatch.context() as patch, closing(Queue(str(folder / "queue"), 600)) as queue:
        patch.setenv("STEPSEAL_HOME", str(folder))
        owner, registered = Caller("owner"), queue.register(convert(fields, Policy))
        scope, digests = [registered.name], {registered.name: registered.digest}
        token = queue.state.grants[queue.grant(owner, m.GrantRequest("ci", "submitter", scope)).id]
        device = queue.state.grants[queue.grant(owner, m.GrantRequest("lab", "device", scope)).id]
        queue.enroll(device, m.EnrollRequest(KEY.signer, "1" * 64, m.new_nonce()))

        def ticket(commit):
            job = queue.submit(
                Caller("submitter", token), Submission(scope[0], commit, "script", "b1")
            )
            queue.lease(device, m.LeaseRequest(digests, m.new_nonce()))
            decline = m.Decline(1, commit, registered.digest, m.new_nonce(), "busy")
            queue.requeue(queue.decline(device, job.id, decline), 1)
            queue.lease(device, m.LeaseRequest(digests, m.new_nonce()))
            queue.lease_seconds *= 2  # So that the heartbeat is worth an event.
            queue.heartbeat(
                device, job.id, m.Heartbeat(2, commit, registered.digest, m.new_nonce())
            )
            return Ticket(queue.ledger.id, job.id, 2)

        result = run_bundle(folder, fields, ticket)[0].read_bytes()
        job = queue.complete(device, queue.state.order[0], 2, result)
        (folder / "job.zip").write_bytes(bundle_of(queue.project, job.id))
        assert audit(queue.ledger).ok
        return folder / "job.zip", queue.key


def judged_after(failed_job, edit):
    """A forged ledger would have another id than the device signed, so edit the events in place."""
    with open_intact(failed_job[0]) as bundle:
        edit({e.type.removeprefix("queue."): e for s in bundle.streams() for e in s.events}, bundle)
        streams = bundle.streams("queue")
        return {(p.check, p.code) for s in streams for p in queue_claims.judge(s, bundle)}


def change(kind, **fields):
    def edit(events, _bundle):
        for name, value in fields.items():
            setattr(events[kind].body, name, value)

    return edit


def without(*kinds):
    def edit(events, bundle):
        stream = bundle.find(events["submitted"].ref)[0]
        stream.events = [e for e in stream.events if e.type.removeprefix("queue.") not in kinds]

    return edit


def submitted_with(**fields):
    def edit(events, _bundle):
        body = events["submitted"].body
        body.submission = replace(body.submission, **fields)
        body.name = name_for(body.submission)

    return edit


def token_with(**fields):
    def edit(events, bundle):
        change("token", **fields)({"token": bundle.find(events["submitted"].body.grant)[1]}, None)

    return edit


@pytest.mark.parametrize(
    ("lie", "code"),
    [
        (change("completed", status="passed"), "false-result"),
        (change("completed", reported_by="SHA256:someone"), "false-result"),
        (change("completed", bundle="blake3:" + "0" * 64), "result-absent"),
        (change("completed", fence=1), "stale-lease"),
        (change("leased", expires="2000-01-01T00:00:00.000000Z"), "stale-lease"),
        (change("renewed", expires="2000-01-01T00:00:00.000000Z"), "stale-lease"),
        (change("enrolled", key=SigningKey().signer), "bad-result"),
        (change("granted", policies=["other"]), "not-enrolled"),
        (change("granted", role="submitter"), "not-enrolled"),
        (change("registered", digest="0" * 64), "false-plan"),
        (change("submitted", name="job release"), "wrong-state"),
        (submitted_with(commit="1" * 40), "bad-result"),
        (submitted_with(external_id="release"), "bad-result"),
        (change("lapsed", cause="expired", detail=None), "false-lapse"),
        (change("lapsed", detail=None), "false-lapse"),
        (token_with(role="device"), "not-granted"),
        (token_with(policies=["other"]), "not-granted"),
        (token_with(expires="2000-01-01T00:00:00.000000Z"), "not-granted"),
        (without("requeued"), "wrong-state"),
        (without("lapsed", "requeued"), "wrong-state"),
    ],
)
def test_a_false_job_fails_claims(failed_job, lie, code):
    assert ("C7", code) in judged_after(failed_job, lie)


@pytest.mark.parametrize(
    ("body", "after", "refused"),
    [
        (lambda enrolled: Revoked(enrolled.grant), "leased", True),
        (lambda enrolled: Revoked(enrolled.grant), "completed", False),
        (lambda enrolled: replace(enrolled, key=SigningKey().signer), "granted", True),
    ],
)
def test_a_revoked_device_or_a_reused_enrollment_fails_claims(failed_job, body, after, refused):
    with open_intact(failed_job[0]) as bundle:
        streams = list(bundle.streams("queue"))
        events = {e.type.removeprefix("queue."): e for s in streams for e in s.events}
        enrolled, seq = events["enrolled"], events[after].seq + 0.5
        extra = replace(enrolled, id="f" * 64, stream="f" * 32, seq=seq, body=body(enrolled.body))
        bundle.streams = lambda _kind: [*streams, Stream([extra])]
        codes = {problem.code for s in streams for problem in queue_claims.judge(s, bundle)}
    assert ("not-enrolled" in codes) is refused


def test_a_revoked_token_submits_nothing(failed_job):
    with open_intact(failed_job[0]) as bundle:
        job = max(others := bundle.streams("queue"), key=lambda stream: len(stream.events))
        first = job.events[0]
        revoked = replace(first, seq=first.seq - 0.5, body=Revoked(first.body.grant))
        bundle.streams = lambda _kind: [*others, Stream([revoked])]
        assert [problem.code for problem in queue_claims.judge(job, bundle)] == ["not-granted"]


def test_a_policy_cannot_go_by_another_name(failed_job):
    with open_intact(failed_job[0]) as bundle:
        (stream,) = (s for s in bundle.streams() if s.events[0].type == "queue.registered")
        stream.events[0].body.name = "release-gate-r1"
        assert [problem.code for problem in queue_claims.judge(stream, bundle)] == ["false-plan"]


@pytest.fixture(scope="module")
def result(failed_job):
    return (failed_job[0].parent / "run.zip").read_bytes()


@given(data=st.data())
def test_a_damaged_result_is_refused_or_unchanged(result, data):
    # Most of the zip's structure is at its end.
    at = data.draw(st.integers(0, len(result) - 1) | st.integers(len(result) - 900, len(result)))
    damaged = result[:at] + data.draw(st.binary(max_size=4)) + result[at + 2 :]
    try:
        assert results.open_intact(damaged).checkpoint == results.open_intact(result).checkpoint
    except Refusal as refusal:
        assert refusal.code == "bad-result"


def test_a_result_may_not_unpack_past_its_limit(alice):
    write_zip(alice.folder / "r.zip", {"x": bytes(81 << 20)}, zipfile.ZIP_DEFLATED)
    code = f"import {results.__name__} as r; r.open_intact(open('r.zip', 'rb').read())"
    told = alice.sh(f'ulimit -v 524288 -t 2; python -c "{code}"', status=1).stderr
    assert "unpacks to more than 83,886,080" in told


def test_a_result_cannot_be_moved_to_another_queue(failed_job, tmp_path):
    assert problems(*failed_job) == {("O3", "job-not-passed")}
    moved = Forgery(failed_job[0]).write(tmp_path / "f.zip", KEY)
    assert problems(moved) == {("C7", "bad-result")}


def test_no_rearranged_job_passes_or_crashes(failed_job):
    with open_intact(failed_job[0]) as bundle:
        events = max(bundle.streams("queue"), key=lambda stream: len(stream.events)).events
        for source in range(len(events)):
            rest = events[:source] + events[source + 1 :]
            for at in set(range(len(events))) - {source}:
                moved = Stream([*rest[:at], events[source], *rest[at:]])
                assert [p.check for p in queue_claims.judge(moved, bundle)] == ["C7"]
