"""`actions` and `checks`: approved policies."""

import os
import shlex
from collections.abc import Iterator
from typing import Any, get_args

import click

from ..ledger.files import write_file
from ..ledger.receive import is_bundle
from ..runners.policies import adapters, engine, planning, running
from ..runners.policies.repository import Repository
from ..verify.claims.policies.plans import Mode
from ..verify.claims.policies.runs import Adapter, Order
from ..verify.errors import BadInput, Refusal
from ..verify.evidence import Evidence
from . import console
from .common import PATH, Handler, command, group, open_project

_COMMITS = "--trusted-base $BASE --head $HEAD"
actions_command = group(
    "actions",
    "Run the steps that an owner approved, on a commit, in a container.",
    f"stepseal actions run . {_COMMITS} --policy-sha256 $SHA --trust-image",
)
checks_command = group(
    "checks",
    "Grade a commit by the checks that an owner approved, in a container.",
    f"stepseal checks run . {_COMMITS} --trust-image",
)
trust_option = click.option(
    "--trust-image", is_flag=True, help="You have reviewed the image. Nothing runs without this."
)


def ci_options(handler: Handler) -> Handler:
    adapter = click.Choice(get_args(Adapter))
    handler = click.option("--job-id", help="The CI job's id, in place of the provider's.")(handler)
    return click.option("--adapter", type=adapter, help="The CI provider. Detected.")(handler)


def check_outputs(*paths: str | None, bundle: str | None) -> None:
    """Before the work, so that a mistyped folder does not cost a run."""
    named = [path for path in (*paths, bundle) if path is not None]
    for path in named:
        # The file is replaced whole, which must not happen to a device or to /dev/stdout's link.
        is_other = os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))
        if is_other or not path or not os.path.isdir(os.path.dirname(path) or "."):
            raise BadInput("bad-output", f"{path} must name a plain file, in a folder that exists")
    if len(set(map(os.path.realpath, named))) < len(named):
        raise BadInput("bad-output", "each output needs a file of its own")
    if bundle and os.path.exists(bundle) and os.path.getsize(bundle) and not is_bundle(bundle):
        raise Refusal("would-overwrite", f"{bundle} exists and is no bundle. Choose another name.")


def _order_options(mode: Mode, handler: Handler) -> Handler:
    default = planning.DEFAULT_PATHS[mode]
    for add in (
        click.option("--policy", metavar="PATH", help=f"In the trusted base. Default: {default}"),
        click.option("--policy-sha256", required=mode == "actions", metavar="HEX",
                     help="The SHA-256 of the policy that was approved."),
        click.option("--head", required=True, metavar="SHA", help="The commit to run on."),
        click.option("--trusted-base", required=True, metavar="SHA",
                     help="The commit that the policy is read from."),
        click.argument("repo", type=PATH),
    ):  # fmt: skip
        handler = add(handler)
    return handler


def _order(mode: Mode, given: dict[str, Any]) -> tuple[Repository, Order]:
    repository = Repository(given["repo"])
    named = (given[key] for key in ("trusted_base", "head", "policy_sha256", "policy"))
    return repository, planning.make_order(repository, mode, *named)


def _add_commands(parent: click.Group, mode: Mode) -> None:
    def plan(**given: Any) -> None:
        """Show what would run, and record that. Runs nothing, and needs no Docker."""
        _, order = _order(mode, given)
        stream = planning.record_plan(open_project(create=True), order)
        facts = {key: getattr(order, key) for key in order.__struct_fields__ if key != "source"}
        console.emit(
            {"ok": True, "id": stream, **facts, "plan_digest": order.plan.digest},
            _plan_lines(order),
        )

    @trust_option
    @ci_options
    @click.option("--report", metavar="FILE", type=PATH, help="Write the report as JSON.")
    @click.option("--junit", metavar="FILE", type=PATH, help="Write the report as JUnit XML.")
    @click.option("--bundle", metavar="FILE", type=PATH, help="Export the run, passed or not.")
    def run(**given: Any) -> int:
        """Run the policy on a fresh snapshot of the head, and record the result.

        Exits 0 if it passed, 1 if it did not or was refused, and 130 if it was interrupted.
        """
        return _run(mode, given)

    arguments = f". {_COMMITS}" + (" --policy-sha256 $SHA" if mode == "actions" else "")
    for handler, more in ((plan, ""), (run, " --trust-image --junit junit.xml")):
        example = f"stepseal {parent.name} {handler.__name__} {arguments}{more}"
        command(handler.__name__, example, parent)(_order_options(mode, handler))


_add_commands(actions_command, "actions")
_add_commands(checks_command, "verify")


def _run(mode: Mode, given: dict[str, Any]) -> int:
    repository, order = _order(mode, given)
    running.require_trust(given["trust_image"])
    check_outputs(given["report"], given["junit"], bundle=given["bundle"])
    ci = adapters.ci_job(os.environ, given["adapter"], given["job_id"])
    project = open_project(create=True)
    with running.catching_signals() as should_stop:
        run = running.run_order(project, repository, order, should_stop, ci=ci)
    report = adapters.json_report(run)
    if given["report"]:
        write_file(given["report"], console.to_json(report).encode())
    if given["junit"]:
        write_file(given["junit"], adapters.junit_report(run, project.ledger))
    if given["bundle"]:
        from ..ledger.export.exporter import export

        export(project, [], given["bundle"], steps=[run.id])
    console.emit(report, _run_lines(run, project.ledger, given["bundle"]))
    return {"passed": 0, "interrupted": 130}.get(report["status"], 1)


def _plan_lines(order: Order) -> Iterator[str]:
    plan, caps = order.plan, order.plan.caps
    approval = "the approved one" if order.pinned else "not compared with an approved one"
    yield f"{plan.name} ({plan.repository})"
    yield from console.table([
        ("policy", f"{order.path} at {order.trusted_base}"),
        ("sha256", f"{order.policy_sha256} ({approval})"),
        ("head", order.head),
        ("image", f"{plan.image} (linux/{plan.arch})"),
        ("caps", f"{caps.millicpus / 1000:g} CPU, {caps.memory_mib} MiB memory, "
                 f"{caps.storage_mib} MiB storage, {caps.pids} processes, {caps.timeout_sec} s, "
                 f"{caps.log_bytes:,} bytes of each log, no network"),
    ], "  ")  # fmt: skip
    yield "Steps:" if plan.mode == "actions" else "Checks:"
    for step in plan.steps:
        words = [*(f"{k}={shlex.quote(v)}" for k, v in step.env.items()), shlex.join(step.argv)]
        notes = [f"in {step.cwd}"] if step.cwd != "." else []
        if plan.mode == "verify":
            notes += ["required" if step.required else "advisory", f"weight {step.weight}"]
        yield f"  {step.id}: {' '.join(words)}" + (f"  ({', '.join(notes)})" if notes else "")


def _quoted(text: str) -> Iterator[str]:
    for line in text.splitlines()[-20:]:
        # A CI runner takes `::` at the start of a line, and `##[` anywhere, for a command.
        yield f"  | {line[:500].expandtabs().replace('##[', '## [')}"


def _run_lines(run: running.Run, evidence: Evidence, bundle: str | None) -> Iterator[str]:
    report, seen = run.finished.report, {ran.id: ran for ran in run.steps}
    for step in report.steps:
        ran = seen.get(step.id)
        notes = [] if step.required else ["advisory"]
        notes += [f"exit {ran.exit_code}"] if ran and ran.exit_code else []
        notes += [f"{ran.milliseconds / 1000:.1f} s"] if ran else []
        notes += ["log truncated"] if step.log_truncated else []
        yield f"{step.status:9} {step.id}" + (f" ({', '.join(notes)})" if notes else "")
        if ran and step.status != "passed":
            yield from _quoted((evidence.read(ran.log) or b"").decode(errors="replace"))
    yield from _quoted(run.error or "")
    score = f"score {report.score}/{report.out_of}"
    yield f"{run.started.name}: {report.status}, {score}."
    yield (
        f"Wrote {bundle}."
        if bundle
        else f"Evidence: stepseal export --step {run.id[:8]} -o run.zip"
    )


@command("doctor", "stepseal actions doctor --policy .approved/actions.toml", actions_command)
@click.option("--policy", metavar="FILE", type=PATH, help="Also check this file and its image.")
def doctor(policy: str | None) -> int:
    """Say what this host lacks to run a policy. Starts no container. Exits 1 if it lacks any."""
    plan = planning.approvable(planning.read_policy(policy), policy) if policy else None
    findings = engine.examine(plan)
    ok = all(finding.ok for finding in findings)
    rows = [("ok" if each.ok else "LACKING", each.subject, each.detail) for each in findings]
    console.emit({"ok": ok, "findings": findings}, console.table(rows))
    return int(not ok)


@command(
    "enroll",
    "stepseal actions enroll --enrollment lab.json --pin SHA256:... --state ~/device/state.json",
    actions_command,
)
@click.option("--enrollment", required=True, metavar="FILE", type=PATH, help="From the owner.")
@click.option("--pin", required=True, metavar="FINGERPRINT",
              help="The queue's key, as you got it by another channel.")  # fmt: skip
@click.option("--state", required=True, metavar="FILE", type=PATH,
              help="Where this device keeps its key. Not in a git work tree.")  # fmt: skip
@click.option("--ca", metavar="PEM", type=PATH, help="Trust this authority for the queue's TLS.")
def enroll(enrollment: str, pin: str, state: str, ca: str | None) -> None:
    """Enroll this machine with a queue. Starts nothing."""
    from ..runners.queue import enrolling
    from ..verify.keys import fingerprint

    made = enrolling.enroll(enrollment, pin, state, ca)
    key = fingerprint(made.signing_key.signer)
    console.emit(
        {"ok": True, "device": made.device, "fingerprint": key, "policies": made.policies},
        [
            f"Enrolled as device {made.device} with the key {key}, for {', '.join(made.policies)}.",
            f"To take work: stepseal actions serve --state {shlex.quote(state)} "
            "--repositories FILE --trust-image",
        ],
    )


@command(
    "serve",
    "stepseal actions serve --state ~/device/state.json --repositories repos.toml --trust-image",
    actions_command,
)
@click.option("--state", required=True, metavar="FILE", type=PATH, help="As `enroll` wrote it.")
@click.option("--repositories", required=True, metavar="FILE", type=PATH,
              help="TOML: each policy id's repository, trusted base and SHA-256.")  # fmt: skip
@click.option("--once", is_flag=True, help="Take at most one job, then exit: 1 unless it passed.")
@trust_option
def serve(state: str, repositories: str, once: bool, trust_image: bool) -> int:
    """Take signed jobs from the queue, run them and report the results, until interrupted."""
    from ..runners.queue.device import open_device

    running.require_trust(trust_image)
    with (
        open_device(state, repositories, console.tell) as device,
        running.catching_signals() as should_stop,
    ):
        jobs = list(device.serve(should_stop, once=once))
        status = 130 if should_stop() else int(any(job.state != "passed" for job in jobs))
    lines = [f"{job.id}: {job.state}" for job in jobs] if once else []
    console.emit({"ok": not status, "jobs": jobs}, lines or ["Stopped." if status else "No work."])
    return status
