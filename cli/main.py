"""The `stepseal` command. Each command's module is loaded only when it runs."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from ..ledger.garbage import RARELY
from ..verify.errors import StepsealError
from . import console

# Section, then command: its module and one line of help.
COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "The three jobs": {
        "export": ("export", "Pack a result with everything it came from."),
        "verify": ("verify", "Check a bundle that you received, offline."),
        "baseline": ("baseline", "Audit changes to expected results."),
    },
    "Record": {
        "demo": ("demo", "See the whole story on a small real data set."),
        "run": ("run", "Run a command as a recorded step."),
        "add": ("run", "Record sources, or work done by hand."),
        "init": ("store", "Start a project here. The first write does so too."),
    },
    "Look": {
        "status": ("status", "Which results are fresh, stale or modified."),
        "log": ("history", "List the recorded steps."),
        "show": ("history", "Show one step in full."),
        "why": ("why", "Show what a file came from."),
        "impact": ("status", "Show what rests on a file."),
        "diff": ("history", "Compare two steps, or two bundles."),
        "report": ("report", "Write an offline HTML report."),
        "waive": ("status", "Sign that an edit cannot change a result."),
    },
    "Use evidence": {
        "extract": ("receive", "Verify a bundle and write out its files."),
        "import": ("receive", "Verify evidence and keep it in this project."),
        "reproduce": ("receive", "Run a result's steps again and compare."),
    },
    "Keys and the store": {
        "key": ("keys", "Show, rotate and revoke keys."),
        "trust": ("keys", "Choose whose bundles you accept."),
        "restore": ("store", "Bring a recorded version back."),
        "forget": ("store", "Erase stored content, keeping the record."),
        "audit": ("store", "Check the ledger, its content and its caches."),
        "completion": ("completion", "Print a shell completion script."),
    },
    "Run elsewhere": {
        "env": ("env", "Build, switch and roll back locked environments."),
        "kernel": ("kernel", "Run cells in a persistent Python or R kernel."),
        "fetch": ("fetch", "Download data, with the response as evidence."),
        "job": ("job", "Run jobs locally, over SSH or on Slurm."),
        "actions": ("actions", "Run an approved policy in a container."),
        "checks": ("actions", "Grade a commit by its approved checks."),
        "queue": ("queue", "Serve the signed job queue and its console."),
    },
    "Suites and agents": {
        "benchmark": ("benchmark", "Run the science workflows or the acceptance pack."),
        "tool": ("tool", "Bring up a tool, and check its record."),
        "telemetry": ("telemetry", "Grant or revoke telemetry. It is off."),
        "corpus": ("corpus", "Score a scanner of GitHub Actions workflows."),
        "agents": ("agents", "Plan, run and attribute agent CI workflows."),
    },
}
_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        # A module calls each of its commands NAME_command.
        return getattr(import_module(f".{_MODULES[cmd_name]}", __package__), f"{cmd_name}_command")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), text) for name, (_, text) in section.items()])


@click.group(
    "stepseal",
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  stepseal run -- python plot.py\n  stepseal export fig.svg -o fig.zip",
)
@click.version_option(package_name="stepseal")
def stepseal() -> None:
    """Record what a computation did, so that someone who does not trust you can check it."""


def invoke(arguments: list[str]) -> int:
    """Run one command line, and return its exit status. Negative means death by that signal."""
    ours = arguments[: arguments.index("--")] if "--" in arguments else arguments
    is_run = ours[:1] == ["run"]
    console.begin(as_json="--json" in ours and not is_run)
    try:
        return stepseal.main(arguments, "stepseal", standalone_mode=False) or 0
    except click.UsageError as error:
        if isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.show()
            return 2
        hint = f" See: {error.ctx.command_path} --help" if error.ctx else ""
        code, message, status = "usage", " ".join(error.format_message().split()) + hint, 2
    except StepsealError as error:
        code, message, status = error.code, error.message, error.exit_status
    except (click.Abort, KeyboardInterrupt):
        code, message, status, is_run = "interrupted", "interrupted", 130, False
    except OSError as error:
        place = (
            f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        )
        unreadable = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError)
        code, message, status = "system", place + (error.strerror or str(error)), 1 + unreadable
    except Exception as error:
        if os.environ.get("STEPSEAL_DEBUG"):
            raise
        message = f"a fault in Stepseal: {error!r}. STEPSEAL_DEBUG=1 shows where."
        code, status = "internal", 2
    finally:
        console.end()
    console.fail(code, message)
    return 125 if is_run else status


def main() -> NoReturn:
    if sys.getfilesystemencoding() != "utf-8":
        # Recorded names are UTF-8 bytes, whatever the locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if sys.argv[1:2] in (["export"], ["extract"], ["import"], ["restore"]):
        import signal

        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that partial files go.
    gc.set_threshold(*RARELY)
    status = invoke(sys.argv[1:])
    if status < 0:
        import resource
        import signal

        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    status = status if status >= 0 else 128 - status
    if sys.argv[1:2] in (["run"], ["add"], ["verify"], ["status"]):
        # These leave nothing open, and taking the interpreter down is a tenth of their time.
        with suppress(OSError, AttributeError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
