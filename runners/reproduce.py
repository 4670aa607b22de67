"""Running a result's steps again in a scratch folder, and comparing what they write."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory, gettempdir

from ..ledger.content import checked
from ..ledger.files import PathLike, Paths
from ..ledger.keys import own_signers
from ..ledger.present import Workspace
from ..ledger.producers import latest_record
from ..ledger.project import Project
from ..ledger.receive import is_bundle, open_verified
from ..ledger.scan import Scanner
from ..ledger.secrets import Redactor
from ..ledger.status import subject_now
from ..ledger.unpack import Unpacker, entries_of
from ..verify.claims.exports import Subject
from ..verify.claims.lineage import Trail, trace
from ..verify.claims.reproductions import Comparison, Reproduction, Rerun, is_reproduced
from ..verify.claims.steps import Step, StepWrote, versions
from ..verify.digests import is_folder, stored_as
from ..verify.errors import BadInput, Refusal
from ..verify.evidence import Evidence
from ..verify.hashing import read_chunks
from ..verify.names import is_outside, is_within, native, parents
from .boundary import confine
from .restaging import Stage

Chunks = Callable[[str], Iterable[bytes] | None]
_NOT_RUN = "it made the result, and is no command that could be run again"


def reproduce(
    project: Project,
    target: PathLike,
    keys: Paths = (),
    *,
    sandbox: bool | None = None,
) -> Reproduction:
    """By default, only steps that someone else signed run in the sandbox."""
    with ExitStack() as stack:
        evidence: Evidence = project.ledger
        chunks: Chunks = project.ledger.content.chunks
        if is_bundle(target) and not latest_record(project.ledger, project.name(target)):
            bundle, _ = stack.enter_context(open_verified(target, keys))
            evidence, subjects = bundle, bundle.subjects
            chunks = lambda d: bundle.chunks(d) if d in bundle.members else None  # noqa: E731
        else:
            subjects = [subject_now(project, target)]
        trail = trace(evidence, [ref for subject in subjects for ref in subject.events])
        scratch = stack.enter_context(
            TemporaryDirectory(prefix="stepseal-reproduce-", ignore_cleanup_errors=True)
        )
        replay = _Replay(project, evidence, chunks, os.path.realpath(scratch), sandbox)
        result = replay.run(trail, subjects)
    project.ledger.append([result])
    return result


class _Replay:
    """Each step starts from its recorded inputs, so each is judged on its own."""

    def __init__(
        self,
        project: Project,
        evidence: Evidence,
        chunks: Chunks,
        scratch: str,
        sandbox: bool | None,
    ) -> None:
        self.project, self.evidence, self.scratch = project, evidence, scratch
        self._chunks, self._sandbox, self._own = chunks, sandbox, own_signers()
        self._workspace = Workspace(project)
        self._remade: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        self._needed: set[str] | None = None
        """The digests that the subjects rest on. A log with a time in it is no difference."""
        self._needed_outside: set[str] = set()

    def run(self, trail: Trail, subjects: Sequence[Subject]) -> Reproduction:
        name = ", ".join(subject.name for subject in subjects)[:200]
        if all(subject.artifact for subject in subjects):
            used = [*(s.artifact for s in subjects), *(i for s in trail.steps for i in s.inputs)]
            artifacts = {(each.path, each.digest): each for each in used if each}.values()
            files = {file[:2] for each in artifacts for file in self.evidence.files(each)}
            self._needed = {digest for _, digest in files} | {a.digest or "" for a in artifacts}
            self._needed_outside = {path for path, _ in files if is_outside(path)}
        runnable = [
            step for step in trail.steps if step.started.kind == "command" and step.started.argv
        ]
        if not runnable:
            raise Refusal(
                "nothing-to-run", f"no command is behind {name}, so there is nothing to run again"
            )
        reruns = [self._rerun(step, number) for number, step in enumerate(runnable)]
        others = [s for s in trail.steps if s.started.kind not in ("command", "source")]
        # What lies further back is taken as recorded, but the result itself must be made again.
        made = (self.evidence.find(ref) for s in subjects if s.artifact for ref in s.events)
        makers = {found[0].key for found in made if found}
        reruns += (
            Rerun(step.stream.ledger, step.stream.id, step.started.name, [], _NOT_RUN)
            for step in others
            if step.stream.key in makers
        )
        taken = [step.stream.label for step in others if step.stream.key not in makers]
        if is_reproduced(reruns):
            self._require_compared(subjects, reruns)
        sandboxed = all(map(self._is_boxed, runnable))
        return Reproduction(name, sandboxed, reruns, taken, is_reproduced(reruns))

    def _require_compared(self, subjects: Sequence[Subject], reruns: list[Rerun]) -> None:
        """A command that only found its output there has not made it again."""
        compared = {each.recorded for rerun in reruns for each in rerun.outputs}
        results = [subject.artifact for subject in subjects if subject.artifact]
        files = (file[1] for each in results for file in self.evidence.files(each))
        if results and compared.isdisjoint([*files, *(each.digest for each in results)]):
            message = f"no command wrote {results[0].path}, so it cannot be made again"
            raise Refusal("nothing-to-run", message)

    def _is_boxed(self, step: Step) -> bool:
        foreign = step.stream.events[0].signer not in self._own
        return foreign if self._sandbox is None else self._sandbox

    def content(self, digest: str) -> Iterable[bytes] | None:
        """From the evidence, from an earlier step of this run, or from the project."""
        if (chunks := self._chunks(digest)) is not None:
            return chunks
        place = self._remade.get(digest)
        path = self._paths.get(digest)
        if (
            place is None
            and path
            and not is_outside(path)
            and self._workspace.digest(path) == digest
        ):
            place = self.project.place(path)
        changed = Refusal("changed", f"{place} changed meanwhile")
        return checked(read_chunks(place), digest, changed) if place else None

    def _rerun(self, step: Step, number: int) -> Rerun:
        folder = os.path.join(self.scratch, str(number))
        rerun = Rerun(step.stream.ledger, step.stream.id, step.started.name, [])
        self.project.tell(f"Running {step.stream.label} again.")
        try:
            self._prepare(step, folder)
            own = step.stream.events[0].signer in self._own
            stage = Stage(self.project, step, folder, own=own, boxed=self._is_boxed(step))
            ended = stage.run(self.evidence, os.path.join(self.scratch, "environments"))
        except (OSError, ValueError, BadInput) as error:
            rerun.error = str(error)
            return rerun
        except Refusal as refusal:
            if refusal.code == "no-sandbox":
                raise Refusal(
                    refusal.code, f"{refusal}. If you trust these steps, give --no-sandbox."
                ) from None
            rerun.error = str(refusal)
            return rerun
        recorded = step.finished and step.finished.exit_code
        if ended.error or ended.exit_code != recorded:
            last = b"".join(log.result()[0] for log in ended.logs.values()).strip()[-400:]
            cause = ended.error or ended.signal_name or f"exit code {ended.exit_code}"
            rerun.error = Redactor().text(f"it ended with {cause}: {last.decode(errors='replace')}")
        rerun.outputs = self._compare(step, folder)
        if rerun.diverged and step.gaps:
            self.project.tell(f"It may need more than is recorded: {'; '.join(step.gaps[:3])}.")
        return rerun

    def _prepare(self, step: Step, folder: str) -> None:
        started = step.started
        for output in (output for output in step.outputs if is_outside(output.path)):
            if any(path in self._needed_outside for path, _, _ in self.evidence.files(output)):
                message = f"it made {output.path}, outside the project, so it is not run again"
                raise Refusal("outside", message)
        temporary = self.project.name_exactly(gettempdir())
        leftovers = {
            o.path
            for o in step.outputs
            if o.known_by != "declared" and is_within(o.path, temporary)
        }
        for path in {started.cwd, *(o.path for o in step.outputs)} - leftovers - {started.stdout}:
            if is_outside(path) and not self._is_boxed(step):
                message = f"it works on {path}, outside the project, so it is not run again"
                raise Refusal("outside", message)
        for item in step.inputs if not self._is_boxed(step) else ():
            if is_outside(item.path) and item.digest not in (
                None,
                self._workspace.digest(item.path),
            ):
                raise Refusal("input-absent", f"its input {item.path} has changed, or is gone")
        entries = {
            p: e
            for item in step.inputs
            for p, e in entries_of(item, self.evidence)
            if not is_outside(p)
        }
        self._paths.update((entry.digest, path) for path, entry in entries.items() if entry.digest)
        os.makedirs(folder)
        skipped = Unpacker(folder, self.content).unpack(entries).skipped
        if absent := [path for path in skipped if entries[path].digest]:
            raise Refusal("input-absent", f"the content of its input {absent[0]} is not at hand")
        # The folders that were there when it began, and not those that it made itself.
        created = set(step.finished.created if step.finished else ())
        holders = (o.path if is_folder(o.digest) else os.path.dirname(o.path) for o in step.outputs)
        wanted = {f for holder in holders for f in (holder, *parents(holder))} - created
        for path in (path for path in (started.cwd, *wanted) if not is_outside(path)):
            os.makedirs(confine(folder, native(path)), exist_ok=True)

    def _compare(self, step: Step, folder: str) -> list[Comparison]:
        scanner = Scanner(self.project, keep=False)
        found: list[Comparison] = []
        bodies = step.stream.all(StepWrote)
        made = [(p, d) for b in bodies for p, d, _, wrote in versions(b, self.evidence) if wrote]
        # As a whole too, or a file that only the rerun makes would go unseen.
        whole = (o for o in step.outputs if is_folder(o.digest) and not o.untouched)
        for path, digest in [*made, *((o.path, o.digest or "") for o in whole)]:
            if (self._needed is None or digest in self._needed) and not is_outside(path):
                now = None
                with suppress(OSError, Refusal, BadInput):
                    place = confine(folder, native(path))
                    now = scanner.capture(self.project.name_exactly(place), on_record=False).digest
                    self._remade[now or ""] = place
                found.append(Comparison(path, digest, now))
        if all(self._chunks(stored_as(each.recorded)) is not None for each in found):
            shutil.rmtree(folder, ignore_errors=True)
        return found
