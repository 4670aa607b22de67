"""Running a child: a bounded loop of model replies, whose Python blocks run in a kernel."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...ledger.files import Paths, as_paths
from ...ledger.project import Project
from ...ledger.queries import find_stream
from ...ledger.scan import Scanner
from ...verify import values
from ...verify.claims.delegation import (
    Child,
    Delegated,
    Ended,
    Schema,
    StopReason,
    Submission,
    Turn,
    assess,
    cells_of,
    read_child,
    written_by,
)
from ...verify.claims.documents import DOCUMENT_BYTES, bounded
from ...verify.errors import BadInput, Refusal
from ...verify.userfiles import shaped
from .. import boundary
from ..kernels.kernel import Kernel
from .gate import Gate
from .keeping import keep, redactor_of
from .models import Message, Model, ask, name_of

_SHOWN = 8000
_INSTRUCTIONS = """\
You have one task, and {turns} replies to do it in. Each fenced ```python block in a reply \
runs in one persistent kernel, and you are shown its output. End by calling \
host.submit_output(output, bullets, task_status=...): `output` is JSON data, which may list \
"limitations"; `bullets` say what you did; `task_status` is completed, partial, blocked or \
failed."""

# The answer goes by a file, since what a cell prints is cut short and is anyone's to imitate.
_HOST = """\
class host:
    @staticmethod
    def submit_output(output, bullets=(), task_status="completed"):
        import json
        if task_status not in ("completed", "partial", "blocked", "failed"):
            raise ValueError("task_status is completed, partial, blocked or failed")
        bullets = [bullets] if isinstance(bullets, str) else [str(each) for each in bullets]
        said = dict(output=output, bullets=bullets, task_status=task_status)
        text = json.dumps(said, allow_nan=False, ensure_ascii=False, default=lambda v: v.tolist())
        with open({mailbox!r}, "w", encoding="utf-8") as file:
            file.write(text)
"""


def delegate(
    project: Project,
    request: str,
    model: Model,
    *,
    max_turns: int = 10,
    required_artifacts: Paths = (),
    output_schema: Mapping[str, Any] | None = None,
    name: str = "child",
    gate: Gate | None = None,
    environment: str | None = None,
    cell_timeout: float | None = 600,
    should_stop: Callable[[], bool] = lambda: False,
) -> Child:
    """Run a child to its end, and return what the ledger says of it. Only `done` means finished.

    The child's code runs with your rights. The gate screens each block, but is no sandbox.
    """
    if not 1 <= max_turns <= 10_000:
        raise BadInput("bad-turns", "max_turns is from 1 to 10,000")
    ledger, redactor = project.ledger, redactor_of(project)
    if gate and gate.project.ledger.id != ledger.id:
        raise BadInput("bad-gate", "the gate must record in the child's own project")
    schema = None
    if output_schema is not None:
        rules = shaped(output_schema, Schema, "output_schema")
        schema = redactor.text(values.encode(rules).decode())
    places = [boundary.confine(project.root, path) for path in as_paths(required_artifacts)]
    request = redactor.text(request)
    started = Delegated(
        redactor.text(name), keep(project, request, "the request"), max_turns,
        list(map(project.name_exactly, places)), schema and keep(project, schema, "the schema"),
        name_of(model, redactor),
    )  # fmt: skip
    child = ledger.append([started])[0].stream
    reason: StopReason = "crashed"
    error = None
    try:
        with ExitStack() as stack:
            bench = _Bench(project, stack, gate or Gate(project), environment, cell_timeout)
            messages = _briefing(started, request, schema)
            reason = _converse(child, messages, model, bench, max_turns, should_stop)
    except KeyboardInterrupt:
        reason = "stopped"
        raise
    except Exception as crash:
        error = keep(project, redactor.text(f"{type(crash).__name__}: {crash}")[:2000], "an error")
        if isinstance(crash, Refusal) and crash.code == "missing-extra":
            raise
    finally:
        stream = ledger.stream(child)
        written = written_by(cells_of(stream, ledger), ledger)
        scanner = Scanner(project, False)
        lost = [path for path, digest in written.items() if _digest_now(scanner, path) != digest]
        told = assess(stream, ledger, reason, lost)
        ledger.append([Ended(reason, told.task_status, told.lifecycle, error, lost)], child)
    return find_child(project, child)


def _digest_now(scanner: Scanner, path: str) -> str | None:
    with suppress(OSError, BadInput):
        return scanner.capture(path, on_record=False).digest
    return None


def python_blocks(reply: str) -> Iterator[str]:
    """The fenced Python blocks of Markdown. One that is never closed was cut off, and is none."""
    fence, language, lines = "", "", list[str]()
    for line in reply.split("\n"):
        marks = re.fullmatch(r" {0,3}(`{3,})([^`]*)", line)
        if marks and not fence:
            fence, language, lines = marks[1], marks[2].strip().lower(), []
        elif marks and marks[1].startswith(fence) and not marks[2].strip():
            if language in ("python", "python3", "py"):
                yield "".join(lines)
            fence = ""
        elif fence:
            lines.append(f"{line}\n")


def find_child(project: Project, name_or_id: str) -> Child:
    """A child as the ledger has it, while it runs or afterwards."""
    return read_child(find_stream(project.ledger, name_or_id), project.ledger)


def _briefing(started: Delegated, request: str, schema: str | None) -> list[Message]:
    rules = _INSTRUCTIONS.format(turns=started.max_turns)
    if started.required_artifacts:
        rules += f" You must write these files: {', '.join(started.required_artifacts)}."
    if schema:
        rules += f" `output` must meet this schema: {schema}"
    return [{"role": "system", "content": rules}, {"role": "user", "content": request}]


def _converse(
    child: str,
    messages: list[Message],
    model: Model,
    bench: "_Bench",
    max_turns: int,
    should_stop: Callable[[], bool],
) -> StopReason:
    for _ in range(max_turns):
        if should_stop():
            return "stopped"
        reply = ask(model, messages)
        kept = keep(bench.project, bench.redactor.text(reply.text), "the reply")
        turn = Turn(kept, [], [], None, reply.input_tokens, reply.output_tokens)
        try:
            feedback = bench.run_blocks(reply.text, turn)
        finally:
            bench.project.ledger.append([turn], child)
        if turn.submission:
            return "submitted"
        messages.append({"role": "assistant", "content": reply.text})
        messages.append({"role": "user", "content": feedback})
    return "max_turns"


class _Bench:
    """The child's kernel, which starts with its first block."""

    def __init__(
        self,
        project: Project,
        stack: ExitStack,
        gate: Gate,
        environment: str | None,
        timeout: float | None,
    ) -> None:
        self.project, self._stack, self._gate = project, stack, gate
        self._environment, self._timeout = environment, timeout
        self._mailbox = Path(stack.enter_context(TemporaryDirectory(prefix="stepseal-")), "output")
        self._kernel: Kernel | None = None
        self.redactor = redactor_of(project)

    def _started(self) -> Kernel:
        if self._kernel is None:
            kernel = Kernel.start(self.project, environment=self._environment, trace=False)
            self._kernel = self._stack.enter_context(kernel)
            kernel.run(_HOST.format(mailbox=str(self._mailbox))).check()
        return self._kernel

    def run_blocks(self, text: str, turn: Turn) -> str:
        """Run blocks until one fails or submits, noting them in `turn`. Returns what to tell."""
        told: list[str] = []
        for code in python_blocks(text):
            decision = self._gate.check("code", code, ask=True)
            turn.decisions.append(decision.ref)
            if not decision:
                told.append(f"A block was not run: the action gate refused it ({decision.rule}).")
                break
            self._mailbox.unlink(missing_ok=True)
            cell = self._started().run(code, timeout=self._timeout)
            turn.cells.append(cell.step.stream.events[0].ref)
            printed = self.redactor.text(cell.stdout + cell.stderr)
            told.append(printed[-_SHOWN:] or "The block printed nothing.")
            if cell.status == "killed":
                cell.check()
            if cell.status != "succeeded":
                error = self.redactor.text(cell.error or cell.status)
                told.append(f"The block failed, so it submitted nothing: {error}")
                break
            with suppress(FileNotFoundError), self._mailbox.open("rb") as file:
                try:
                    data = bounded(self.redactor.mask(file.read(DOCUMENT_BYTES + 1)), "it")
                    values.decode(data, Submission)
                    turn.submission = self.project.ledger.content.put(data)
                except BadInput as error:
                    told.append(f"The submission cannot be read: {error}")
                break
        return "\n".join(told) or "No Python block was found. Act, or call host.submit_output."
