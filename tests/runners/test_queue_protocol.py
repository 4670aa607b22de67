"""The queue as a real process on loopback, and everything that it must refuse."""

import json
import os
import shutil
import subprocess
import time
from urllib.parse import quote, urlencode

import pytest
from containers import Repo, policy, step, toml, wait_for
from forging import compact
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from openapi_spec_validator import validate
from people import Person
from queues import NO_OP, NoOp, Served
from stepseal.ledger.keys import SigningKey
from stepseal.runners.queue import enrolling
from stepseal.runners.queue import messages as m
from stepseal.runners.queue.client import Client
from stepseal.runners.queue.device import Lease, open_device
from stepseal.runners.queue.routes import ROUTES
from stepseal.verify.claims.queue.records import Submission
from stepseal.verify.errors import StepsealError
from stepseal.verify.keys import fingerprint

JSON = st.none() | st.integers() | st.text() | st.lists(st.text())
OWNER, CALLERS, DEVICE = {"owner"}, {"owner", "submitter"}, {"device"}
ALLOWED = {
    "GET /openapi.json": CALLERS | DEVICE, "GET /api/overview": OWNER, "POST /api/policies": OWNER,
    "POST /api/policies/toml": OWNER, "POST /api/grants": OWNER,
    "POST /api/grants/{id}/revoke": OWNER, "POST /api/jobs": CALLERS, "GET /api/jobs": CALLERS,
    "GET /api/jobs/{id}": CALLERS, "GET /api/jobs/{id}/evidence": CALLERS,
    "GET /api/jobs/{id}/result": CALLERS, "POST /api/jobs/{id}/export": CALLERS,
    "POST /api/jobs/{id}/cancel": OWNER, "POST /api/jobs/{id}/requeue": OWNER,
    "POST /api/enroll": {"enrollment"}, "POST /api/leases": DEVICE,
    "POST /api/jobs/{id}/heartbeat": DEVICE, "POST /api/jobs/{id}/decline": DEVICE,
    "POST /api/jobs/{id}/result": DEVICE,
}  # fmt: skip


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    with Served(Person(tmp_path_factory.mktemp("queue"), "owner"), "--lease", 600) as served:
        yield served


@pytest.fixture
def fields():
    """A policy of the test's own, so that tests see none of each other's jobs."""
    return policy([step("unit", "true")], name=os.urandom(4).hex())


@pytest.fixture
def repo(alice, fields):
    return Repo(alice).approve(fields)


@pytest.fixture
def name(queue, fields):
    return queue.register(fields)


def refusal(call, *arguments):
    with pytest.raises(StepsealError) as caught:
        call(*arguments)
    return caught.value


def never():
    return None


def complete(device, job, fence, bundle):
    return device.client.call(f"POST /api/jobs/{job}/result?fence={fence}", m.JobView, bundle)


def beat(device, lease, **changes):
    asked = replace(m.Heartbeat(*lease.facts()), **changes)
    return device.client.fetch(f"POST /api/jobs/{lease.assignment.job}/heartbeat", asked)


def test_every_route_refuses_every_other_role(queue, name, repo):
    assert {f"{route.method} {route.path}" for route in ROUTES} == ALLOWED.keys()
    tokens = {
        "owner": queue.token,
        "submitter": queue.grant("submitter", name)["secret"],
        "enrollment": queue.grant("device", name)["secret"],
        "device": enrolling.load_state(queue.enroll(name, repo)[0]).secret,
    }
    for line, allowed in ALLOWED.items():
        line = line.replace("{id}", "0" * 32)
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": f"token={queue.token}"}):
            assert queue.raw(line, headers=headers)[0] == 401, line
        for role, token in tokens.items():
            status = queue.raw(line, headers={"Authorization": f"Bearer {token}"})[0]
            assert status in ((200, 400, 404) if role in allowed else (403,)), (line, role)


def test_the_description_is_valid_openapi(queue):
    validate(described := queue("GET /openapi.json"))
    roles = {
        f"{method.upper()} {path}": {role for entry in operation["security"] for role in entry}
        for path, operations in described["paths"].items()
        for method, operation in operations.items()
    }
    assert roles == ALLOWED


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"},
     {"Host": "rebound.example"}],
)  # fmt: skip
def test_other_sites_are_refused_even_with_the_token(queue, headers):
    headers = headers | {"Authorization": f"Bearer {queue.token}"}
    status, answered, body = queue.raw("GET /api/overview", headers=headers)
    assert (status, json.loads(body)["error"]["code"]) == (403, "cross-site")
    assert "access-control-allow-origin" not in answered


def test_policies_are_immutable_revisions(queue, fields, name):
    assert queue("POST /api/policies/toml", {"toml": toml(fields)})["id"] == name
    changed = queue.register(fields | {"steps": [step("unit", "false")]})
    assert (name[-3:], changed[-3:], queue.register(fields)) == ("-r1", "-r2", name)
    assert queue.register(fields | {"name": "Vérification (2)"}) == "verification-2-r1"
    assert "`mode`" in refusal(queue.register, policy([step("a", "b")], mode="verify")).message
    secret = {"steps": [step("a", "b", env={"TOKEN": "abcdefgh"})]}
    assert "env.TOKEN" in refusal(queue.register, fields | secret).message


def test_a_submission_holds_only_names(queue, name, fields):
    good = {"policy": name, "commit": "a" * 40, "adapter": "github", "external_id": f"{name}:1"}
    job = queue("POST /api/jobs", good)["id"]
    assert queue("POST /api/jobs", good)["id"] == job
    for change, code in [
        ({"commit": "b" * 40}, "conflict"), ({"adapter": "gitlab"}, "conflict"),
        ({"policy": "absent-r1"}, "unknown-policy"), ({"command": "make"}, "malformed"),
        ({"commit": "main"}, "malformed"), ({"commit": "a" * 40 + "\n"}, "malformed"),
        ({"external_id": "https://x.example/y"}, "malformed"),
        ({"external_id": "../x"}, "malformed"),
    ]:  # fmt: skip
        assert refusal(queue, "POST /api/jobs", good | change).code == code
    outsider = queue.grant("submitter", queue.register(fields | {"name": "Other"}))["secret"]
    assert refusal(queue, "POST /api/jobs", good, outsider).code == "forbidden"
    assert refusal(queue, f"GET /api/jobs/{job}", None, outsider).code == "not-found"
    assert queue("GET /api/jobs", None, outsider)["jobs"] == []
    large = {"Authorization": f"Bearer {queue.token}", "Content-Length": "9000000"}
    assert queue.raw("POST /api/jobs", headers=large)[0] == 413


def test_jobs_come_in_pages(queue, name):
    token = queue.grant("submitter", name)["secret"]
    jobs = [queue.submit(name, "a" * 40) for _ in range(3)]
    first = queue("GET /api/jobs?limit=2&state=queued", None, token)
    rest = queue(f"GET /api/jobs?limit=2&before={first['next']}", None, token)
    assert [job["id"] for job in first["jobs"] + rest["jobs"]] == jobs[::-1]
    assert rest["next"] is None


def test_enrolling(queue, name, repo, bob):
    def enroll(issued, pin=queue.pin, state="state.json", status=1):
        bob.write("e.json", "\ufeff" + json.dumps(issued, indent=1).replace("\n", "\r\n"))
        line = f"actions enroll --enrollment e.json --pin {pin} --state {state}"
        return bob.json(line, status=status).get("error", {}).get("code")

    brief, issued = queue.grant("device", name, seconds=1), queue.grant("device", name)
    assert enroll(issued, fingerprint(SigningKey().signer)) == "wrong-pin"
    assert enroll(issued, state=repo.path / "deep/state.json") == "state-in-git"
    job = queue.submit(name, repo.base)
    assert enroll(issued, status=0) is None
    assert (bob.folder / "state.json").stat().st_mode & 0o777 == 0o600
    assert queue.job(job)["state"] == "queued"
    assert enroll(issued, state="second.json") == "enrollment-used"
    time.sleep(1)
    assert enroll(brief, state="second.json") == "expired"
    # A queue that does not hold the pinned key, whatever its enrollment file says.
    pinned = SigningKey().signer
    impostor = queue.grant("device", name) | {"queue_key": pinned}
    assert enroll(impostor, fingerprint(pinned), "second.json") == "not-signed"
    assert sorted(os.listdir(bob.folder)) == ["e.json", "state.json"]
    (bob.folder / "state.json").chmod(0o644)
    assert refusal(enrolling.load_state, str(bob.folder / "state.json")).code == "state-not-private"
    stored = b"".join(path.read_bytes() for path in queue.folder.glob(".stepseal/ledger.db*"))
    assert issued["secret"].encode() not in stored and queue.token.encode() not in stored


def test_a_revoked_device_is_refused_and_stops(queue, name, repo):
    job = queue.submit(name, repo.base)
    with queue.device(name, repo) as device:
        lease = device.take()
        bundle = device.run(lease, never)
        queue.owner("queue revoke", device.state.device)
        assert refusal(complete, device, job, 1, bundle).code == "revoked"
        assert refusal(device.take).code == "revoked"
        with lease.kept():
            assert wait_for(lease.should_stop) == "lease_lost"
    assert "revoked" in queue.job(job)["attention"]


def test_a_result_must_match_its_lease_and_counts_once(queue, name, repo):
    first, second = (queue.submit(name, repo.base) for _ in range(2))
    with queue.device(name, repo) as device, queue.device(name, repo) as other:
        lease, _ = device.take(), device.take()
        bundle = device.run(lease, never)

        def run_as(runner, **changes):
            assignment = replace(lease.assignment, **changes)
            return runner.run(Lease(runner, assignment, time.monotonic()), never)

        elsewhere = replace(lease.assignment.submission, commit=repo.commit())
        for false, reason in [
            (b"not a zip", "refused"),
            (bundle.replace(b"ran true", b"ran TRUE"), "not what was signed"),
            (run_as(other), "enrolled key"), (run_as(device, fence=2), "another job or lease"),
            (run_as(device, submission=elsewhere), "another commit"),
        ]:  # fmt: skip
            assert reason in refusal(complete, device, first, 1, false).message
        assert refusal(complete, other, first, 1, bundle).code == "stale-lease"
        assert refusal(beat, other, lease).code == "stale-lease"
        for change in ({"fence": 2}, {"commit": "a" * 40}, {"policy_digest": "a" * 64}):
            assert refusal(lambda c=change: beat(device, lease, **c)).code == "stale-lease"
        assert complete(device, first, 1, bundle).state == "passed"
        assert refusal(complete, device, first, 1, bundle).code == "replayed"
        assert "another job" in refusal(complete, device, second, 1, bundle).message
    assert refusal(queue, f"POST /api/jobs/{first}/requeue", {"fence": 1}).code == "wrong-state"


def test_a_stale_lease_is_fenced_off(bob, repo, fields):
    with Served(bob, "--lease", 2) as queue:
        job = queue.submit(name := queue.register(fields), repo.base)
        with queue.device(name, repo) as device:
            old = device.take()
            bundle = device.run(Lease(device, old.assignment, time.monotonic() + 600), never)
            wait_for(lambda: queue.job(job)["state"] == "needs_attention")
            assert old.should_stop() == "lease_lost" and device.take() is None
            assert refusal(beat, device, old).code == "stale-lease"
            assert refusal(complete, device, job, 1, bundle).code == "stale-lease"
            queue.kill()
            queue.options = ()
            queue.start()
            queue(f"POST /api/jobs/{job}/requeue", {"fence": 1})
            new = device.take()
            assert refusal(complete, device, job, 1, bundle).code == "stale-lease"
            assert refusal(complete, device, job, 2, bundle).code == "bad-result"
            assert (
                refusal(queue, f"POST /api/jobs/{job}/cancel", {"fence": 1}).code == "stale-lease"
            )
            assert device.work(new, never).state == "passed"


def test_assignments_are_signed_for_one_request(queue, name, repo):
    jobs = [queue.submit(name, repo.base) for _ in range(2)]
    state = enrolling.load_state(queue.enroll(name, repo)[0])
    client, nonce = Client(state.url, state.secret), m.new_nonce()

    def opened(signed, kind=m.Assignment, nonce=nonce):
        return m.open_signed(signed, kind, state.queue_key, state.device, nonce)

    digests = {each["id"]: each["digest"] for each in queue("GET /api/overview")["policies"]}
    asked = m.LeaseRequest({name: digests[name]}, nonce)
    signed, again = (client.call("POST /api/leases", m.Offer, asked).assignment for _ in range(2))
    assert opened(signed).job == opened(again).job == jobs[0]
    edited = m.Signed(signed.payload.replace(repo.base, "a" * 40), signed.signature)
    for arguments in [(edited,), (signed, m.Renewal), (signed, m.Assignment, m.new_nonce())]:
        assert refusal(opened, *arguments).code == "not-signed"


def test_a_device_runs_only_what_its_owner_approved(queue, name, repo, fields):
    absent = queue.submit(name, "a" * 40)
    with queue.device(name, repo) as device:
        assert [done.state for done in device.serve(never, once=True)] == ["needs_attention"]
    assert "not a commit in the device's clone" in queue.job(absent)["attention"]

    job = queue.submit(changed := queue.register(fields | {"steps": [step("a", "b")]}), repo.base)
    with queue.device(changed, repo) as device:
        assert refusal(device.take).code == "policy-not-approved"
        # Nor does it obey a queue that assigns the job all the same.
        submission = Submission(changed, repo.base, "script", "b1")
        assigned = m.Assignment("", "", "0" * 64, job, submission, "0" * 64, 1, 600)
        lease = Lease(device, assigned, time.monotonic())
        assert refusal(device.run, lease, never).code == "policy-not-approved"
        assert not device.project.ledger.streams("policy")
    assert queue.job(job)["state"] == "queued"

    repo.sha256 = "0" * 64
    opening = open_device(*queue.enroll(name, repo), print, NO_OP)
    assert refusal(opening.__enter__).code == "policy-not-approved"


def test_a_device_that_lost_its_clone_stops_at_the_first_job(queue, name, repo):
    jobs = [queue.submit(name, repo.base) for _ in range(2)]
    with queue.device(name, repo) as device:
        shutil.rmtree(repo.path)
        assert refusal(list, device.serve(never)).code == "bad-repository"
    assert [queue.job(job)["state"] for job in jobs] == ["needs_attention", "queued"]


def test_a_container_that_broke_is_no_verdict_on_the_commit(queue, name, repo, monkeypatch):
    monkeypatch.setattr(NoOp, "run", lambda *_: (None, "error"))
    job = queue.submit(name, repo.base)
    with queue.device(name, repo) as device:
        assert device.work(device.take(), never).state == "needs_attention"
    assert "container ended" in queue.job(job)["attention"]


def test_a_troubled_job_stands_in_a_whole_export(bob, repo, fields):
    with Served(bob, "--lease", 1) as queue:
        name = queue.register(fields)
        token = queue.grant("submitter", name)
        job = queue.submit(name, repo.base, token=token["secret"])
        queue(f"POST /api/grants/{token['id']}/revoke")
        with queue.device(name, repo) as device:
            device.take()
            wait_for(lambda: queue.job(job)["state"] == "needs_attention")
            queue.kill()
            queue.options = ()
            queue.start()
            queue(f"POST /api/jobs/{job}/requeue", {"fence": 1})
            lease = device.take()
            queue(f"POST /api/jobs/{job}/cancel", {"fence": 2})
            assert device.work(lease, never).state == "passed"
        queue(f"POST /api/jobs/{queue.submit(name, repo.base)}/cancel", {"fence": 0})
    bob.variables["STEPSEAL_KEY"] = (queue.folder / "key").read_text()
    bob("audit", cwd=queue.folder)
    bob(f"export --all --step {job} -o {bob.folder}/all.zip", cwd=queue.folder)
    assert f"{name} on {repo.base}" in bob("verify all.zip").stdout

    (queue.folder / "key").write_text(SigningKey().openssh())
    said = bob.json(f"queue serve --dir {queue.folder} --port 0", status=1)
    assert "not the key that began" in said["error"]["message"]


def test_mistakes_are_named(queue, name, repo):
    for line, status, words in [
        ("cancel ''", 2, "whole id"), ("revoke \udcff", 2, "whole id"),
        (f"submit {name} main --job-id b1", 2, "full commit id"),
        (f"submit 'Unit tests' {repo.base} --job-id b1", 2, "policy's id"),
        (f"submit {name} {repo.base} --job-id 'build 1'", 2, "external id"),
        (f"serve --port 0 --dir {repo.path}", 1, "git work tree"),
    ]:  # fmt: skip
        assert words in queue.owner.json(f"queue {line}", status=status)["error"]["message"]


def test_a_request_past_its_limit_is_not_read(queue, name, repo):
    secret = enrolling.load_state(queue.enroll(name, repo)[0]).secret
    for line, limit in [("/api/leases", 256 << 10), (f"/api/jobs/{'0' * 32}/result", 80 << 20)]:
        headers = {"Authorization": f"Bearer {secret}", "Content-Length": str(limit + 1)}
        status, _, said = queue.raw(f"POST {line}", headers=headers)
        assert status == 413 and f"{limit:,}".encode() in said


@given(
    st.sampled_from([line for line in ALLOWED if "owner" in ALLOWED[line] and "/api" in line]),
    st.text(min_size=1).filter(lambda text: "/" not in text),
    st.dictionaries(st.sampled_from(["state", "before", "limit"]), st.text("0129e.-infa")),
    st.binary() | st.dictionaries(st.sampled_from(["toml", "fence", "label"]), JSON).map(compact),
)
def test_no_request_breaks_the_queue(queue, line, id_, query, body):
    line = line.replace("{id}", quote(id_)) + "?" + urlencode(query)
    status, _, said = queue.raw(line, body, {"Authorization": f"Bearer {queue.token}"})
    assert status == 200 or (status in (400, 404) and json.loads(said)["error"]["code"])


def test_a_cancelled_job_is_not_leased(queue, name, repo):
    job = queue.submit(name, repo.base)
    assert queue(f"POST /api/jobs/{job}/cancel", {"fence": 0})["state"] == "cancelled"
    with queue.device(name, repo) as device:
        assert device.take() is None


def test_a_ci_job_names_its_own_submission(queue, name, alice):
    alice.variables |= queue.owner.variables
    alice.variables |= {"JENKINS_URL": "x", "JOB_NAME": "lab/é main", "BUILD_NUMBER": "9"}
    job = alice.json(f"queue submit {name} {'a' * 40} --adapter jenkins")["submission"]
    assert job["external_id"] == f"jenkins:lab+2f+c3a9+20main:9@{name}@{'a' * 12}"
    alice.variables["JOB_NAME"] = "é" * 100
    assert alice.json(f"queue submit {name} {'a' * 40} --adapter jenkins")["state"] == "queued"


def test_serving_is_refused_twice_or_bare_on_a_network(queue):
    said = queue.owner.json(f"queue serve --dir {queue.folder} --port 0", status=1)
    assert said["error"]["code"] == "queue-running"
    said = queue.owner.json(f"queue serve --dir {queue.folder} --port 0 --host 0.0.0.0", status=1)
    assert said["error"]["code"] == "no-tls"
    assert refusal(Client, "http://queue.invalid", "token").code == "no-tls"


@pytest.mark.needs("openssl")
def test_tls(bob):
    bob.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem "
        "-out cert.pem -subj /CN=queue -addext subjectAltName=IP:127.0.0.1"
    )
    with Served(bob, "--tls-cert", "cert.pem", "--tls-key", "key.pem") as queue:
        assert refusal(queue.counts).code == "bad-tls"
        bob.write(
            "saved.pem", "\ufeff" + (bob.folder / "cert.pem").read_text().replace("\n", "\r\n")
        )
        assert bob.json("queue status --ca saved.pem")["fingerprint"] == queue.pin
        assert "it is empty" in bob("queue status --ca /dev/null", status=2).stderr
        queue.process.terminate()
        assert queue.process.wait(60) == 0


def test_the_owners_token_goes_unasked_only_to_their_running_queue(bob):
    with bob.start("queue serve --port 0", stdout=subprocess.PIPE) as process:
        try:
            assert b"Serving" in process.stdout.readline()
            assert bob.json("queue jobs")["jobs"] == []
        finally:
            process.kill()
    assert bob.json("queue jobs", status=2)["error"]["code"] == "no-queue"
