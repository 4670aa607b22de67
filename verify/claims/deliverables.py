"""Source code as a deliverable: its claim is held against the files and steps on record."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal

from .. import values
from ..digests import FileDigest, Hex64, is_folder
from ..errors import Malformed, Problem
from ..events import Artifact, Body, Data, Event, Ref, Stream
from ..evidence import Evidence
from .documents import required
from .lineage import step_of
from .steps import Step, attribute, describe_end

TaskMode = Literal["analysis_run", "reusable_pipeline", "codebase_change"]
SOURCE_BYTES = 4 << 20

_FAILURE_MARKER = (
    rb"Traceback \(most recent call last\)|\bFAILED\b|AssertionError|\bRan 0 tests\b|--- FAIL:"
    rb"|(?<!expected )\b(?:(?i:failures|errors|failed)[=:] {0,9}|FAIL )[1-9]"
    rb"|(?<![\w.])[1-9][0-9]{0,9} (?:failed|failing|failures?|errors?)\b"
)
_COLOUR = rb"\x1b\[[0-9;]{0,40}m"
_COMMAND_LENGTH = 1 << 16
_SHELLS = ("sh", "ash", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "su", "ssh")
_REDIRECTIONS = (">&", "<", ">", ">>")
_PREFIX = r"(?a)\w+=|-|(?:[0-9]|command|builtin|time|env|nohup)\Z"
_MASKING_WORDS = {"!", "exec", "trap", "eval", "set", "return", "coproc", "setsid"}


class SourceFile(Data):
    path: str
    sha256: Hex64 | None = None


class TestEvidence(Data):
    __test__ = False

    command: str
    producing_cell_id: str


class Claim(Data):
    source_files: list[SourceFile] = []
    entry_points: list[str] = []
    architecture_summary: str = ""
    test_evidence: list[TestEvidence] = []


class Found(Data):
    """A claimed path as it was at the end, and the events that recorded that version."""

    path: str
    state: Literal["file", "absent", "outside", "large", "credential"]
    artifact: Artifact | None = None
    producers: list[Ref] = []
    compiles: bool | None = None
    """Of a Python entry point. It is stated, since another Python would give another answer."""


class Opened(Body):
    TYPE = "deliverable.opened"

    name: str


class Judged(Body):
    TYPE = "deliverable.judged"
    CLOSES = True

    task_mode: TaskMode
    claim: FileDigest
    found: list[Found]
    cells: list[Ref]
    accepted: bool

    def follows(self) -> Iterable[Ref]:
        return [*self.cells, *(ref for each in self.found for ref in each.producers)]

    def artifacts(self) -> Iterable[Artifact]:
        return [each.artifact for each in self.found if each.artifact]

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("claim", self.claim)]


def can_mask_status(command: str, depth: int = 0) -> bool:
    """Whether a shell could run `command`, see its tests fail, and still exit 0."""
    if depth > 4 or re.search(r"[\n`]|\$\(", command.strip()):
        return True
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        return True
    at_start, in_shell = True, False
    for before, word in pairwise(["&&", *words]):
        if word == "&&":
            at_start, in_shell = True, False
        elif word in _REDIRECTIONS or (before in _REDIRECTIONS and not _is_operator(word)):
            continue
        elif _is_operator(word) or word == "exit" or (at_start and word in _MASKING_WORDS):
            return True
        else:
            if in_shell and _hides_script(before, word, depth):
                return True
            in_shell = in_shell or word.rpartition("/")[2] in _SHELLS
            at_start = at_start and bool(re.match(_PREFIX, word))
    return not words


def _is_operator(word: str) -> bool:
    return bool(re.fullmatch(r"[();<>|&]+", word))


def _hides_script(before: str, word: str, depth: int) -> bool:
    """Any word after a shell's name may be its script, and one in a variable cannot be read."""
    if before[:1] == "-" and word[:1] == "$":
        return True
    return bool(re.search(r"[\s;&|()!]", word)) and can_mask_status(word, depth + 1)


class _Check:
    def __init__(self, opened: Event, judged: Judged, evidence: Evidence) -> None:
        self.opened, self.evidence = opened, evidence
        self.claim = values.decode(required(evidence, judged.claim, "the claim"), Claim)
        self.found = {each.path: each for each in judged.found}
        if [each.path for each in judged.found] != claimed_paths(self.claim):
            raise Malformed("the files that it found are not those of its claim")
        streams = (stream for ref in judged.cells if (stream := self.of_this_run(ref)))
        self.cells = {s.id: step for s in streams if (step := step_of(s, evidence))}

    def of_this_run(self, ref: Ref) -> Stream | None:
        found = self.evidence.find(ref) if ref.ledger == self.opened.ledger else None
        return found[0] if found and found[0].events[0].seq > self.opened.seq else None

    def file(self, path: str) -> Artifact | str:
        """The file, or why there is none."""
        found = self.found[path]
        if (found.state == "file") != (found.artifact is not None):
            raise Malformed(f"nothing says what became of {path}")
        if (artifact := found.artifact) is None:
            return _NO_FILE[found.state]
        if artifact.digest is None or is_folder(artifact.digest) or artifact.path != path:
            return "is not a plain file at exactly that path"
        return _NO_FILE["large"] if artifact.size > SOURCE_BYTES else artifact

    def read(self, artifact: Artifact) -> bytes:
        return required(self.evidence, artifact.digest or "", artifact.path)

    def fields(self) -> Iterator[str]:
        for field in Claim.__struct_fields__:
            value = getattr(self.claim, field)
            if not (value.strip() if isinstance(value, str) else value):
                yield f"{field} is missing or empty"

    def presence(self) -> Iterator[str]:
        for path in claimed_paths(self.claim):
            if isinstance(reason := self.file(path), str):
                yield f"{path} {reason}"

    def files(self) -> list[Artifact]:
        return [f for f in map(self.file, claimed_paths(self.claim)) if not isinstance(f, str)]

    def hashes(self) -> Iterator[str]:
        for path, declared in dict.fromkeys((s.path, s.sha256) for s in self.claim.source_files):
            if declared and not isinstance(file := self.file(path), str):
                if (actual := hashlib.sha256(self.read(file)).hexdigest()) != declared:
                    yield f"{path} declares sha256 {declared}, but has {actual}"

    def records(self) -> Iterator[str]:
        for file in self.files():
            producers = [ref for ref in self.found[file.path].producers if self.of_this_run(ref)]
            if attribute(file, producers, self.evidence, by_digest=False)[0]:
                yield f"{file.path} is not an artifact of this run with its present content"

    def entry_points(self) -> Iterator[str]:
        for path in dict.fromkeys(self.claim.entry_points):
            if not isinstance(file := self.file(path), str) and is_python(path, self.read(file)):
                if not self.found[path].compiles:
                    yield does_not_compile(path)

    def commands(self) -> Iterator[str]:
        for test in self.claim.test_evidence:
            if len(test.command) > _COMMAND_LENGTH:
                yield f"a test command is over {_COMMAND_LENGTH:,} characters"
            elif can_mask_status(test.command):
                yield f"`{test.command}` can mask its exit status. Join commands with && alone"
            if (cell := self.cells.get(test.producing_cell_id)) is None:
                yield f"cell {test.producing_cell_id} was never executed in this run"
            elif not _ran_exactly(cell, test.command):
                yield f"cell {test.producing_cell_id} has no receipt for `{test.command}`"

    def cited(self) -> list[Step]:
        ids = dict.fromkeys(test.producing_cell_id for test in self.claim.test_evidence)
        return [self.cells[each] for each in ids if each in self.cells]

    def statuses(self) -> Iterator[str]:
        for cell in self.cited():
            end = cell.finished
            if end is None or end.status != "succeeded" or end.exit_code != 0 or end.error:
                yield f"the tests of cell {cell.stream.id} did not pass: {describe_end(cell)}"

    def outputs(self) -> Iterator[str]:
        for cell in self.cited():
            for log in cell.finished.logs.values() if cell.finished else ():
                output = required(self.evidence, log.digest, "the tests' output")
                if marker := re.search(_FAILURE_MARKER, re.sub(_COLOUR, b"", output)):
                    shown = marker[0].decode()
                    yield f"the tests of cell {cell.stream.id} did not pass: they print {shown}"

    def final_bytes(self) -> Iterator[str]:
        files = self.files()
        for cell in self.cited():
            read = {file[:2] for item in cell.inputs for file in self.evidence.files(item)}
            if stale := [file.path for file in files if (file.path, file.digest) not in read]:
                names = ", ".join(stale)
                yield f"cell {cell.stream.id} did not test the final bytes of {names}"
            if cell.finished and cell.finished.changed:
                yield f"{', '.join(cell.finished.changed)} changed while cell {cell.stream.id} ran"


_NO_FILE = {
    "absent": "does not exist as a file",
    "outside": "escapes the workspace",
    "large": f"is over {SOURCE_BYTES >> 20} MiB",
    "credential": "is a credential file",
}
CHECKS = (
    "fields", "presence", "hashes", "records", "entry_points", "commands", "statuses", "outputs",
    "final_bytes",
)  # fmt: skip


def is_python(path: str, source: bytes) -> bool:
    return path.endswith((".py", ".pyw")) or bool(re.match(rb"#!.{0,200}python", source))


def does_not_compile(path: str) -> str:
    return f"the entry point {path} does not compile"


def _ran_exactly(cell: Step, command: str) -> bool:
    argv = cell.started.argv
    return bool(argv) and (argv == ["sh", "-c", command] or shlex.join(argv) == command)


def claimed_paths(claim: Claim) -> list[str]:
    return list(dict.fromkeys([*(file.path for file in claim.source_files), *claim.entry_points]))


def objections(opened: Event, judged: Judged, evidence: Evidence) -> list[str]:
    """Every reason to refuse the claim."""
    check = _Check(opened, judged, evidence)
    if judged.task_mode == "analysis_run":
        return [] if check.claim == Claim() else ["an analysis run claims nothing"]
    return [reason for name in CHECKS for reason in getattr(check, name)()]


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    judged = stream.last(Judged)
    if not isinstance(stream.events[0].body, Opened) or len(stream.events) != 1 + bool(judged):
        raise Malformed("a deliverable is opened once, and judged once")
    if judged is None:
        return
    reasons = objections(stream.events[0], judged, evidence)
    cells = (found[0] for ref in judged.cells if (found := evidence.find(ref)))
    if any(cell.events[-1].seq > stream.events[-1].seq for cell in cells):
        reasons.append("a cell that it cites had not ended")
    if judged.accepted == bool(reasons):
        message = "; ".join(reasons) or "nothing is wrong with the claim"
        yield Problem("C7", "false-deliverable", stream.label, f"its verdict is wrong: {message}")
    if reasons:
        yield Problem("O3", "deliverable-refused", stream.label, "; ".join(reasons))


def notes(stream: Stream) -> Iterator[str]:
    if any(judged.task_mode == "analysis_run" for judged in stream.all(Judged)):
        yield f"{stream.label} is an analysis run: it claims no source files and no tests."
