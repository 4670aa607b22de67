"""`queue`: serving the signed queue, and calling it as its owner or a submitter."""

import functools
import os
import re
import shlex
import time
from contextlib import closing
from typing import Any, Literal, get_args

import click

from ..ledger.files import lock, replacing, write_file
from ..ledger.keys import config_path
from ..runners.policies.adapters import ci_job
from ..runners.policies.planning import approvable, read_policy
from ..runners.queue import messages as m
from ..runners.queue.client import Client, Unreachable
from ..runners.queue.enrolling import refuse_work_tree
from ..verify.claims.policies.runs import Adapter
from ..verify.claims.queue.jobs import ACTIVE, State
from ..verify.claims.queue.records import Submission
from ..verify.errors import BadInput, Refusal, missing_extra
from ..verify.keys import fingerprint
from ..verify.names import recordable
from ..verify.userfiles import read_text
from . import console
from .actions import check_outputs, ci_options
from .common import PATH, Handler, command, group

queue_command = group(
    "queue",
    "Serve a queue of approved jobs for enrolled devices, or call one.",
    "stepseal queue serve\nstepseal queue submit unit-tests-r1 $HEAD --job-id build-17 --wait",
)


@command("serve", "stepseal queue serve --dir /srv/queue", queue_command)
@click.option("--dir", "folder", type=PATH,
              help="Its ledger, key and token. Default: in your config folder.")  # fmt: skip
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback needs TLS.")
@click.option(
    "--port",
    default=8734,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="The port to listen on; 0 picks a free one.",
)
@click.option("--url", help="Where callers reach it, if not at the host and port.")
@click.option("--tls-cert", "certificate", metavar="PEM", type=PATH, help="The certificate chain.")
@click.option("--tls-key", "key", metavar="PEM", type=PATH, help="Its private key.")
@click.option("--lease", default=60, show_default=True, type=click.IntRange(1, 86400),
              metavar="SECONDS", help="How long a silent device keeps its job.")  # fmt: skip
def serve(folder: str | None, host: str, port: int, lease: int, **address: str | None) -> None:
    """Serve the queue and its owner's console, until interrupted."""
    try:
        from ..runners.queue import server
    except ImportError:
        raise missing_extra("queue", "Serving a queue") from None
    from ..runners.queue.service import ADDRESS, OWNER_TOKEN, Queue

    server.check_address(host, **address)
    if folder:
        refuse_work_tree(folder)
    with closing(Queue(os.path.abspath(folder or config_path("queue")), lease)) as queue:

        def ready() -> None:
            write_file(os.path.join(queue.folder, ADDRESS), queue.url.encode())
            key, token = fingerprint(queue.key.signer), os.path.join(queue.folder, OWNER_TOKEN)
            console.emit(
                {"ok": True, "url": queue.url, "fingerprint": key, "owner_token_file": token},
                [
                    f"Serving the queue and its console at {queue.url}",
                    f"The owner signs in with the token in {token}",
                    f"Devices pin the key {key}",
                ],
            )

        server.serve(queue, host, port, ready, **address)


def _own_queue() -> tuple[str, str]:
    """Its address and token, only while it runs: at other times a stranger may hold its port."""
    if os.path.exists(noted := config_path("queue", "serving-at")):
        if (free := lock(config_path("queue", "serving"), shared=True, wait=False)) is None:
            return read_text(noted), read_text(config_path("queue", "owner-token"))
        os.close(free)
    raise BadInput(
        "no-queue", "you serve no queue here. Run `stepseal queue serve`, or give --url."
    )


def _spelled(text: str, pattern: str, wanted: str) -> str:
    if not re.fullmatch(pattern, text):
        raise BadInput("bad-id", f"'{text}' is not {wanted}")
    return text


def _id(text: str) -> str:
    return _spelled(text, "[0-9a-f]{32}", "a whole id, as `queue jobs` and `queue status` list")


def _policy_id(text: str) -> str:
    return _spelled(text, "[a-z0-9-]{1,60}", "a policy's id, such as unit-tests-r1")


def _calling(handler: Handler) -> Handler:
    @click.option("--url", envvar="STEPSEAL_QUEUE_URL", show_envvar=True,
                  help="The queue. Default: the one that you serve without --dir.")  # fmt: skip
    @click.option("--token-file", metavar="FILE", type=PATH, help="Or set STEPSEAL_QUEUE_TOKEN.")
    @click.option("--ca", metavar="PEM", type=PATH, help="Trust this authority for TLS.")
    @functools.wraps(handler)
    def calling(
        url: str | None, token_file: str | None, ca: str | None, **given: Any
    ) -> int | None:
        token = read_text(token_file) if token_file else os.environ.get("STEPSEAL_QUEUE_TOKEN")
        if url is None:
            url, own_token = _own_queue()
            token = own_token if token is None else token
        if token is None:
            raise BadInput("no-token", "give --token-file, or set STEPSEAL_QUEUE_TOKEN")
        return handler(Client(url, token.strip(), ca and read_text(ca)), **given)

    return calling


@command("register", "stepseal queue register .approved/actions.toml", queue_command)
@click.argument("file", type=PATH)
@_calling
def register(client: Client, file: str) -> None:
    """Register an execution policy, from TOML or a .json file, and print its id."""
    approvable(policy := read_policy(file), file)  # Here, so that no secret is sent.
    made = client.call("POST /api/policies", m.PolicyView, policy)
    console.emit(made, [f"{made.id} has the digest {made.digest}"])


@command(
    "grant",
    "stepseal queue grant device lab-1 --policy unit-tests-r1 -o lab-1.json\n"
    "stepseal queue grant submitter ci --policy unit-tests-r1 -o ci.token",
    queue_command,
)
@click.argument("role", type=click.Choice(["device", "submitter"]))
@click.argument("label")
@click.option("--policy", "policies", required=True, multiple=True, metavar="ID...",
              help="The policies that it is for.")  # fmt: skip
@click.option("--seconds", type=click.IntRange(1, 366 * 86400), help="Until it expires. "
              "Default: an hour for an enrollment, 90 days for a token.")  # fmt: skip
@click.option("-o", "--output", required=True, type=PATH, help="The private file to write.")
@_calling
def grant(
    client: Client,
    role: Literal["device", "submitter"],
    label: str,
    policies: tuple[str, ...],
    seconds: int | None,
    output: str,
) -> None:
    """Issue a device's one-time enrollment file, or a submitter's token."""
    if os.path.lexists(output):
        raise Refusal("would-overwrite", f"{output} exists. Choose another name.")
    lifetime = seconds or (3600 if role == "device" else 90 * 86400)
    with replacing(output, 0o600) as file:
        asked = m.GrantRequest(recordable(label), role, list(map(_policy_id, policies)), lifetime)
        made = client.call("POST /api/grants", m.Credential, asked)
        file.write((console.to_json(made) if role == "device" else f"{made.secret}\n").encode())
    key = fingerprint(made.queue_key)
    lines = [f"Wrote {output} for {label} ({made.id}). It expires at {made.expires[:19]}Z."]
    lines += [f"Send the pin by another channel: {key}"] if role == "device" else []
    console.emit({"id": made.id, "expires": made.expires, "file": output, "pin": key}, lines)


@command("revoke", "stepseal queue revoke 3f2a...", queue_command)
@click.argument("id_", metavar="ID")
@_calling
def revoke(client: Client, id_: str) -> None:
    """Revoke a device, an unused enrollment or a submitter's token."""
    done = client.call(f"POST /api/grants/{_id(id_)}/revoke", m.GrantView)
    console.emit(done, [f"Revoked the {done.role} {done.label}."])


@command("status", "stepseal queue status", queue_command)
@_calling
def status(client: Client) -> None:
    """Show the queue's key, policies, devices and tokens, and count its jobs."""
    seen = client.call("GET /api/overview", m.Overview)
    counts = ", ".join(f"{number:,} {state}" for state, number in seen.counts.items())
    grants = [(g.id, g.role, g.label, g.state, ", ".join(g.policies)) for g in seen.grants]
    console.emit(seen, [
        f"Key: {seen.fingerprint}", f"Jobs: {counts or 'none'}",
        "Policies:", *console.table([(p.id, p.digest) for p in seen.policies], "  "),
        "Devices and tokens:", *console.table(grants, "  "),
    ])  # fmt: skip


def _job_lines(jobs: list[m.JobView]) -> list[str]:
    return console.table([
        (job.id, job.state, job.submission.policy, job.submission.commit[:12],
         job.submission.external_id,
         f"{job.result} (device-reported)" if job.result else job.attention or "")
        for job in jobs
    ])  # fmt: skip


def _path(job: str) -> str:
    return f"/api/jobs/{_id(job)}"


@command("submit", "stepseal queue submit unit-tests-r1 $HEAD --job-id b17 --wait", queue_command)
@click.argument("policy")
@click.argument("commit")
@ci_options
@click.option("--wait", is_flag=True, help="Wait for the result, and exit 1 unless it passed.")
@_calling
def submit(
    client: Client,
    policy: str,
    commit: str,
    adapter: Adapter | None,
    job_id: str | None,
    wait: bool,
) -> int:
    """Submit a commit. In CI the external id is the provider's; elsewhere give --job-id."""
    if (ci := ci_job(os.environ, adapter, job_id)) is None:
        raise click.UsageError("No CI provider is here to name the job. Give --job-id.")
    policy = _policy_id(policy)
    commit = _spelled(commit.lower(), "[0-9a-f]{40}|[0-9a-f]{64}", "a full commit id")
    if job_id:
        wanted = "an external id: a letter or digit, then up to 199 of those and ._:@+-"
        external = _spelled(ci.id, "[A-Za-z0-9][A-Za-z0-9._:@+-]{0,199}", wanted)
    else:
        spelled = re.sub(r"[^A-Za-z0-9._:-]", lambda c: f"+{c[0].encode().hex()}", ci.id)
        if len(spelled) > 117:
            spelled = f"{spelled[:84]}+{m.hashed(spelled)[:32]}"
        # One CI job may submit several commits and policies, as a matrix does.
        external = f"{ci.adapter}:{spelled}@{policy}@{commit[:12]}"
    job = client.call("POST /api/jobs", m.JobView, Submission(policy, commit, ci.adapter, external))
    heard = time.monotonic()
    while wait and job.state in ("queued", *ACTIVE):
        time.sleep(0.5)
        try:
            job, heard = client.call(f"GET {_path(job.id)}", m.JobView), time.monotonic()
        except Unreachable:
            if time.monotonic() > heard + 300:
                raise
    console.emit(job, _job_lines([job]))
    return int(wait and job.state != "passed")


@command("jobs", "stepseal queue jobs --state needs_attention", queue_command)
@click.option("--state", type=click.Choice(get_args(State)), help="Only those in this state.")
@click.option(
    "--limit",
    default=50,
    show_default=True,
    type=click.IntRange(1, 1000),
    help="The most jobs to list.",
)
@_calling
def jobs(client: Client, state: str | None, limit: int) -> None:
    """List jobs, newest first."""
    found = client.call(f"GET /api/jobs?limit={limit}{f'&state={state}' if state else ''}", m.Jobs)
    more = ["There are older ones. Raise --limit, or give --state."] if found.next else []
    console.emit(found, _job_lines(found.jobs) + more or ["No jobs."])


def _add_decision(name: str, text: str) -> None:
    def decide(client: Client, job: str) -> None:
        seen = m.Decision(client.call(f"GET {_path(job)}", m.JobView).fence)
        after = client.call(f"POST {_path(job)}/{name}", m.JobView, seen)
        console.emit(after, _job_lines([after]))

    decide.__doc__ = text
    handler = click.argument("job")(_calling(decide))
    command(name, f"stepseal queue {name} 3f2a...", queue_command)(handler)


_add_decision("cancel", "Cancel a job. One that runs is stopped at its device's next heartbeat.")
_add_decision("requeue", "Let a job that needs attention run again.")


@command("export", "stepseal queue export 3f2a... -o job.zip", queue_command)
@click.argument("job")
@click.option("-o", "--output", required=True, type=PATH, help="The bundle to write.")
@click.option("--device", is_flag=True, help="The device's own bundle, not the queue's around it.")
@_calling
def export(client: Client, job: str, output: str, device: bool) -> None:
    """Fetch a job's evidence, which `verify` checks against the queue's key."""
    check_outputs(bundle=output)
    line = f"GET {_path(job)}/result" if device else f"POST {_path(job)}/export"
    write_file(output, client.fetch(line))
    check = f"stepseal verify {shlex.quote(output)} --key {'DEVICE' if device else 'QUEUE'}_KEY"
    console.emit({"ok": True, "output": output}, [f"Wrote {output}. Check it with: {check}"])
