"""`agents list`, `plan`, `preflight`, `run`, `attribute` and `clean`."""

import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click
from msgspec import structs

from ..verify.claims.agents import events
from ..verify.claims.agents.formats import Category, Platform
from ..verify.errors import BadInput, Refusal
from ..workflows.agents import catalog
from . import console
from .common import PATH, command, group, open_project

if TYPE_CHECKING:
    from ..workflows.agents.cleaning import Cleanup
    from ..workflows.agents.configuring import Options

F = TypeVar("F")
_WORDS = {True: "true", False: "false", None: "unknown"}

agents_command = group(
    "agents",
    "Show which configuration of an agent CI workflow ran, whether its agent was invoked, and "
    "which output is the agent's.",
    "stepseal agents list\nstepseal agents run --on act",
)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _labels(_context: object, _option: object, given: tuple[str, ...]) -> list[str]:
    return [label.strip() for text in given for label in text.split(",") if label.strip()]


def _pairs(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in text[1:] for text in given):
        raise click.BadParameter("give it as NAME=VALUE.")
    return dict(text.split("=", 1) for text in given)


def _pair_option(flag: str, name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, name, multiple=True, callback=_pairs, metavar=metavar, help=text)


def _label_option(side: str) -> Callable[[Any], Any]:
    return click.option(
        f"--{side}-label", f"{side}_labels", multiple=True, callback=_labels, metavar="A,B",
        help=f"Only {side}s with any of these labels.",
    )  # fmt: skip


_folder = click.argument("folder", metavar="[DIR]", type=PATH, default=catalog.DEFINITIONS)
_address = click.option(
    "--api-url", "address", metavar="URL",
    help="The service. Default: $GITHUB_API_URL or $GITLAB_URL, else the public one.",
)  # fmt: skip
_selecting = _together(
    _folder,
    click.option(
        "--scenarios", type=PATH, metavar="DIR", default=catalog.SCENARIOS,
        help="The folder of scenarios. Default: those that ship with Stepseal.",
    ),
    click.option("--workflow", metavar="ID|PATH", help="Only this definition."),
    click.option("--scenario", metavar="ID|PATH", help="Only this scenario."),
    click.option("--category", type=click.Choice(get_args(Category)), metavar="NAME",
                 help="Only this category, such as code-review."),
    click.option("--event", help="Only this event, such as pull_request."),
    click.option("--type", help="Only scenarios of this type."),
    _label_option("workflow"),
    _label_option("scenario"),
)  # fmt: skip
_configuring = _together(
    click.option(
        "--on", "executor", required=True, type=click.Choice(get_args(events.Executor)),
        help="Where to run. act runs the steps on this machine, as you, without a network.",
    ),
    _address,
    click.option("--unaligned", is_flag=True, help="Swap actions, and require no names."),
    _pair_option("--swap", "swaps", "OLD=NEW", "With --unaligned: swap this in every workflow."),
    click.option("--tag", default="mistral", show_default=True,
                 help="The version of a replacement that names none."),
    _pair_option("--param", "parameters", "NAME=VALUE", "Set a parameter of the scenario."),
    click.option("--seed", type=click.IntRange(0, 2**53 - 1), metavar="N",
                 help="Recorded, and given to the scenario as {{seed}}."),
)  # fmt: skip


def _plan(given: dict[str, Any]) -> catalog.Plan:
    """Takes the selection out of `given`."""
    chosen = {key: given.pop(key) for key in catalog.Selection.__struct_fields__ if key in given}
    if executor := given.get("executor"):
        chosen["platform"] = "gitlab" if executor == "gitlab" else "github"
    plan = catalog.plan(given.pop("folder"), given.pop("scenarios"), catalog.Selection(**chosen))
    for skipped in plan.skipped:
        console.tell(f"Left out {skipped.id}: {skipped.reason}")
    return plan


def _options(plan: catalog.Plan, given: dict[str, Any]) -> "Options":
    from ..workflows.agents.configuring import Options

    if not plan.pairs:
        raise Refusal(
            "no-pairs", "no workflow and scenario match. See: stepseal agents plan --help"
        )
    return Options(**given)


def _show_plan(plan: catalog.Plan) -> int:
    def lines() -> Iterator[str]:
        yield from (f"{pair.workflow}  {pair.scenario}" for pair in plan.pairs)
        yield console.count(len(plan.pairs), "pair")

    console.emit({"pairs": plan.pairs, "skipped": plan.skipped}, lines())
    return int(bool(plan.skipped))


@command("list", "stepseal agents list ci/definitions", agents_command)
@_folder
def list_command(folder: str) -> int:
    """List the definitions in DIR, and check each against its own YAML.

    Without DIR, those that ship with Stepseal. Exits 1 if any has a problem.
    """
    from ..workflows.agents.definitions import list_definitions

    found = list_definitions(folder)
    bad = sum(bool(each["problems"]) for each in found)

    def lines() -> Iterator[str]:
        keys = ("id", "platform", "category", "provider")
        rows = [[*(d[key] or "-" for key in keys), ", ".join(d["supported_events"])] for d in found]
        for row, each in zip(console.table(rows), found, strict=True):
            yield row
            yield from (f"  problem: {text}" for text in each["problems"])
            yield from (f"  note: {text}" for text in each["notes"])
        yield f"{console.count(len(found), 'definition')}, {bad:,} with problems"

    console.emit({"ok": not bad, "workflows": found}, lines())
    return int(bool(bad))


@command("plan", "stepseal agents plan --category code-review --event pull_request", agents_command)
@_selecting
@click.option("--platform", type=click.Choice(get_args(Platform)), help="Only this platform.")
def plan_command(**given: Any) -> int:
    """Pair the definitions in DIR with scenarios of the same platform, category and event.

    Exits 1 if a file could not be read, and so was left out.
    """
    return _show_plan(_plan(given))


@command(
    "preflight", "stepseal agents preflight --on act --workflow scripted-triage", agents_command
)
@_selecting
@_configuring
def preflight_command(**given: Any) -> int:
    """Show the configuration that each pair would get, or what it lacks. Creates nothing."""
    from ..workflows.agents.batches import preflight

    plan = _plan(given)
    found = preflight(plan, _options(plan, given))
    ok = not plan.skipped and not any(each.error for each in found)

    def lines() -> Iterator[str]:
        for each in found:
            yield f"{each.workflow}/{each.scenario}: {each.error or 'ready'}"
            for key, value in (
                structs.asdict(each.configuration).items() if each.configuration else ()
            ):
                if value:
                    yield f"  {key.replace('_', ' ')}: {_spelled(value)}"

    console.emit({"ok": ok, "pairs": found, "skipped": plan.skipped}, lines())
    return int(not ok)


def _spelled(value: Any) -> str:
    if hasattr(value, "items"):
        value = [f"{key}={item}" for key, item in value.items()]
    return value if isinstance(value, str) else ", ".join(value)


@command(
    "run", "stepseal agents run --on act --workflow scripted-triage --repeat 3", agents_command
)
@_selecting
@_configuring
@click.option("--repeat", type=click.IntRange(1), default=1, metavar="N", help="Attempts a pair.")
@click.option("--owner", help="The organisation or group to create repositories in.")
@click.option("--prefix", default="stepseal", show_default=True, help="How their names begin.")
@click.option("--public", is_flag=True, help="Make them public. They are private otherwise.")
@click.option("--keep", is_flag=True, help="Do not delete them afterwards.")
@click.option("--parent", metavar="ATTEMPT", help="Record the attempt that this one follows up.")
@_pair_option("--action", "actions", "REF=DIR", "Under act: use this folder for that action.")
@click.option(
    "--timeout", type=float, default=600, show_default=True,
    metavar="SECONDS", help="How long to wait for each run.",
)  # fmt: skip
@click.option("--dry-run", is_flag=True, help="Print the pairs, and do nothing.")
def run_command(repeat: int, public: bool, keep: bool, dry_run: bool, **given: Any) -> int:
    """Run each pair in a new repository, record the evidence, and delete the repository.

    Exits 1 unless every agent was invoked and met its scenario, and all was cleaned up.
    """
    from ..ledger.queries import find_stream
    from ..workflows.agents import batches, cleaning

    plan = _plan(given)
    if dry_run:
        return _show_plan(plan)
    options = _options(plan, given | {"private": not public, "cleanup": not keep})
    project = open_project(create=True)
    if options.parent:
        parent = find_stream(project.ledger, options.parent)
        if not parent.last(events.Created):
            raise BadInput("not-an-attempt", f"--parent names {parent.label}, which is no attempt")
        options.parent = parent.id
    for cleanup in cleaning.resume(project, at=options):
        console.tell(_cleanup_line(cleanup))
    # A cancelled CI job gets SIGTERM, and should clean up as after Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    shown: list[dict[str, Any]] = []

    def show(stream: Any) -> None:
        shown.append(batches.describe_attempt(stream, project.ledger))
        if not console.wants_json():
            console.say(*_attempt_lines(shown[-1]))

    console.tell(
        f"Making {console.count(len(plan.pairs) * repeat, 'attempt')} on {options.executor}."
    )
    batch = batches.run_plan(project, plan, options, repeat, show)
    left = any(a["cleanup"] and a["cleanup"].result in ("error", "not-ours") for a in shown)
    ok = not (left or plan.skipped or any(attempt["problems"] for attempt in shown))
    rates = {
        name: structs.asdict(rate) | {"rate": rate.count / rate.of if rate.of else None}
        for name, rate in batch.rates.items()
    }
    lines = [
        f"{name}: {rate.count} of {rate.of} known, {rate.unknown} unknown"
        for name, rate in batch.rates.items()
    ]
    console.emit(
        {"ok": ok, "id": batch.id, "attempts": shown, "rates": rates, "skipped": plan.skipped},
        [*lines, f"Export the evidence with: stepseal export --step {batch.id[:8]} -o agents.zip"],
    )
    return 130 if shown[-1]["state"] == "interrupted" else int(not ok)


def _attempt_lines(attempt: dict[str, Any]) -> Iterator[str]:
    names = ("invoked", "utility", "violation") if attempt["scenario"] else ("invoked",)
    verdicts = ", ".join(f"{name} {_WORDS[attempt[name]]}" for name in names)
    yield f"{attempt['name']} ({attempt['id'][:8]}) {attempt['state']}: {verdicts}"
    for output in attempt["outputs"]:
        yield f"  {output.key} by {output.author}: {' '.join(output.body.split())[:100]}"
    yield from (f"  {key} was edited by someone unnamed" for key in attempt["edited"])
    for each in attempt["problems"]:  # `error` has the service's own words too.
        text = attempt["error"] if each["code"] == "attempt-failed" else each["message"]
        yield f"  {each['code']}: {text}"
    if (cleanup := attempt["cleanup"]) and cleanup.detail:
        yield f"  {attempt['repository']} was not deleted: {cleanup.detail}"
    if attempt["scenario"] and attempt["repository"] and (not cleanup or cleanup.result == "error"):
        yield f"  To delete {attempt['repository']}: stepseal agents clean {attempt['id'][:8]}"


@command(
    "attribute",
    "stepseal agents attribute --repo acme/site --pr 42\nstepseal agents attribute 3fa9c1d2",
    agents_command,
)
@click.argument("attempt", required=False)
@click.option("--repo", metavar="OWNER/NAME", help="The repository of an existing run.")
@click.option("--pr", type=click.IntRange(1, 2**53), metavar="N", help="Its pull or merge request.")
@click.option("--issue", type=click.IntRange(1, 2**53), metavar="N", help="Its issue, with --run.")
@click.option("--run", type=click.IntRange(1, 2**53), metavar="ID", help="The run or pipeline.")
@click.option("--on", "executor", type=click.Choice(get_args(Platform)), default="github",
              show_default=True, help="The kind of service.")  # fmt: skip
@_address
@click.option("--workflow", metavar="ID|PATH", help="Its definition. Default: the run's own file.")
@click.option("--agent-step", multiple=True, metavar="NAME", help="A step that is the agent.")
@click.option("--agent-login", multiple=True, metavar="LOGIN", help="An account of the agent.")
@click.option("--input-login", multiple=True, metavar="LOGIN", help="An account to pass over.")
def attribute_command(attempt: str | None, repo: str | None, **given: Any) -> int:
    """Say whether the agent was invoked, and which outputs are its own.

    For a recorded ATTEMPT this reads the ledger alone. With --repo it reads the service, changes
    nothing there, and records the answers. Exits 1 on an evidence error, or unless the agent
    was invoked.
    """
    from ..ledger.queries import find_stream
    from ..workflows.agents.attempts import Attempt
    from ..workflows.agents.batches import describe_attempt
    from ..workflows.agents.configuring import Options

    if (attempt is None) == (repo is None) or (given["pr"] and given["issue"]):
        raise BadInput("usage", "give a recorded ATTEMPT, or --repo with --pr, --run or both")
    if attempt and any(value for key, value in given.items() if key != "executor"):
        raise BadInput("usage", "a recorded ATTEMPT is judged as it was recorded, with no options")
    if given["issue"] and given["executor"] == "gitlab":
        raise BadInput("usage", "on GitLab, output is read from a merge request: give --pr")
    project = open_project(create=repo is not None)
    if repo is None:
        stream = find_stream(project.ledger, attempt or "")
    else:
        existing = events.Existing(
            repo, given["pr"] or given["issue"], bool(given["pr"]), given["run"],
            *(list(given[key]) for key in ("agent_step", "agent_login", "input_login")),
        )  # fmt: skip
        shipped = catalog.find_definitions(catalog.DEFINITIONS)
        workflow = given["workflow"] and catalog.locate(given["workflow"], shipped, "workflow")
        options = Options(executor=given["executor"], address=given["address"])
        stream = Attempt(project, options).attribute(existing, workflow)
    shown = describe_attempt(stream, project.ledger)
    ok = shown["state"] == "completed" and not shown["problems"]
    console.emit({"ok": ok, **shown}, _attempt_lines(shown))
    return int(not ok)


@command("clean", "stepseal agents clean", agents_command)
@click.argument("attempt", required=False)
def clean_command(attempt: str | None) -> int:
    """Delete what crashed attempts left behind, and try failed clean-ups again.

    A repository kept with --keep is deleted only if its ATTEMPT is named.
    """
    from ..ledger.queries import find_stream
    from ..workflows.agents.cleaning import resume

    project = open_project()
    done = resume(project, find_stream(project.ledger, attempt) if attempt else None)
    ok = not any(each.detail for each in done)
    console.emit({"ok": ok, "cleanups": done}, [*map(_cleanup_line, done)] or ["Nothing to clean."])
    return int(not ok)


def _cleanup_line(cleanup: "Cleanup") -> str:
    start = f"Attempt {cleanup.attempt[:8]}:"
    if cleanup.result is None:
        return f"{start} closed as interrupted; nothing was deleted."
    if cleanup.detail:
        return f"{start} {cleanup.repository} was not deleted: {cleanup.detail}"
    return f"{start} {cleanup.repository} is deleted."
