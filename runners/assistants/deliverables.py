"""A run whose deliverable is source code: write it, test it, then claim it."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from msgspec import Struct, structs

from ...ledger.files import PathLike, Paths, as_paths
from ...ledger.project import Project
from ...ledger.scan import Scanner
from ...verify import values
from ...verify.claims.deliverables import (
    SOURCE_BYTES,
    Claim,
    Found,
    Judged,
    Opened,
    SourceFile,
    TaskMode,
    TestEvidence,
    claimed_paths,
    does_not_compile,
    is_python,
    objections,
)
from ...verify.claims.steps import Step, StepWrote, versions
from ...verify.errors import BadInput, Refusal
from ...verify.events import Ref
from ...verify.userfiles import shaped
from .. import boundary, manual
from ..local import run_command
from .keeping import keep, redactor_of


class Accepted(Struct):
    id: str
    task_mode: TaskMode
    source_files: list[str]
    entry_points: list[str]


class ClaimRefused(Refusal):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("claim-refused", f"the claim is refused: {'; '.join(problems)}")
        self.problems = problems


class Deliverable:
    """Only steps that begin after this is made belong to its run. Paths start at the project."""

    def __init__(self, project: Project, name: str = "deliverable") -> None:
        self.project = project
        self._opened = project.ledger.append([Opened(redactor_of(project).text(name))])[0]
        self._sources: dict[str, None] = {}
        self._judged = False

    def write(self, path: PathLike, content: str | bytes) -> None:
        data = content.encode() if isinstance(content, str) else content
        self._sources[boundary.write_file(self.project, path, data)] = None

    def add(self, paths: Paths) -> None:
        """Record files that something else wrote."""
        if places := [boundary.confine(self.project.root, path) for path in as_paths(paths)]:
            manual.add(self.project, places, keep=True)
        self._sources |= dict.fromkeys(places)

    def test(
        self, command: str, *, timeout: float | None = None, env: Mapping[str, str] | None = None
    ) -> Step:
        """Run a shell command as a step, whose inputs are the sources as they are now."""
        # Cached bytecode is trusted by size and whole seconds, so it can hide a quick edit.
        env = {**(os.environ if env is None else env), "PYTHONDONTWRITEBYTECODE": "1"}
        return run_command(
            self.project, ["sh", "-c", command], name="tests", cwd=self.project.root, env=env,
            inputs=list(filter(os.path.exists, self._sources)), keep=True, timeout=timeout,
            trace=False, attached=False,
        )  # fmt: skip

    def submit(
        self, claim: Claim | Mapping[str, Any] | None, task_mode: TaskMode = "codebase_change"
    ) -> Accepted:
        """End the run. Raises `ClaimRefused`, with every problem, once that is on record."""
        if self._judged:
            raise Refusal("run-ended", "this run was judged already. Start another Deliverable.")
        if task_mode not in get_args(TaskMode):
            raise BadInput("bad-mode", f"task_mode is one of: {', '.join(get_args(TaskMode))}")
        if claim is None or task_mode == "analysis_run":
            claim = Claim()
        claim = self._recordable(
            claim if isinstance(claim, Claim) else shaped(claim, Claim, "claim")
        )
        ledger = self.project.ledger
        recorded = self._recorded()
        found = [self._find(path, recorded) for path in claimed_paths(claim)]
        faults = dict(self._compile(each for each in found if each.path in claim.entry_points))
        cells = [
            stream.events[0].ref
            for test in claim.test_evidence
            for stream in ledger.select("id = ? AND ledger = ?", test.producing_cell_id, ledger.id)
        ]
        kept = keep(self.project, values.encode(claim).decode(), "the claim")
        judged = Judged(task_mode, kept, found, cells, False)
        problems = objections(self._opened, judged, ledger)
        ledger.append([structs.replace(judged, accepted=not problems)], self._opened.stream)
        self._judged = True
        if problems:
            raise ClaimRefused([each + faults.get(each, "") for each in problems])
        sources = list(dict.fromkeys(source.path for source in claim.source_files))
        return Accepted(self._opened.stream, task_mode, sources, claim.entry_points)

    def _compile(self, entries: Iterable[Found]) -> Iterator[tuple[str, str]]:
        """Fill in `compiles`. Yields each objection, with the compiler's words to add to it."""
        for entry in entries:
            digest = entry.artifact and entry.artifact.digest
            source = self.project.ledger.read(digest) if digest else None
            if source is not None and is_python(entry.path, source):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        compile(source, entry.path, "exec", dont_inherit=True)
                    entry.compiles = True
                except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                    entry.compiles = False
                    yield does_not_compile(entry.path), f": {error}"

    def _recordable(self, claim: Claim) -> Claim:
        redactor = redactor_of(self.project)

        def name(path: str) -> str:
            return self.project.name_exactly(
                os.path.normpath(os.path.join(self.project.root, path))
            )

        return Claim(
            [SourceFile(name(source.path), source.sha256) for source in claim.source_files],
            list(map(name, claim.entry_points)),
            redactor.text(claim.architecture_summary),
            [
                TestEvidence(redactor.command([t.command])[0], redactor.text(t.producing_cell_id))
                for t in claim.test_evidence
            ],
        )

    def _recorded(self) -> dict[tuple[str, str], Ref]:
        """For each path and digest, the last event of this run that recorded it."""
        ledger = self.project.ledger
        return {
            (path, digest): event.ref
            for stream in ledger.select("n > ? AND +kind = 'step' ORDER BY n", self._opened.seq)
            for event in stream.events
            if isinstance(event.body, StepWrote)
            for path, digest, _, _ in versions(event.body, ledger)
        }

    def _find(self, path: str, recorded: Mapping[tuple[str, str], Ref]) -> Found:
        try:
            place = boundary.confine(self.project.root, self.project.place(path))
        except (Refusal, ValueError):
            return Found(path, "outside")
        if not os.path.isfile(place):
            return Found(path, "absent")
        if os.path.getsize(place) > SOURCE_BYTES:
            return Found(path, "large")
        artifact = Scanner(self.project, True).capture(path)
        if artifact.digest is None:
            return Found(path, "credential")
        producer = recorded.get((path, artifact.digest))
        return Found(path, "file", artifact, [producer] if producer else [])
