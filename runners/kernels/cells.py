"""One cell on its way into the ledger, from a kernel that we drive or from a user's notebook."""

import time
from collections.abc import Iterable, Mapping

from msgspec import Struct

from ...ledger.project import Project
from ...ledger.secrets import Redactor
from ...verify.claims.kernels import KernelCell, Language
from ...verify.claims.steps import Status, Step, StepFinished
from ...verify.events import Ref
from ...verify.names import native
from ..discovery.edges import discover
from ..discovery.scope import Scope
from ..discovery.touches import Touches
from ..environment import measure
from ..logs import LogBuffer
from ..recording import Recording


class Chain(Struct):
    """What a kernel's next cell rests on."""

    name: str
    language: Language
    interpreter: str
    generation: Ref
    uses: list[Ref]
    variables: dict[str, str]
    cells: int = 0
    last: Ref | None = None


class CellRecording:
    """Starts the step and moves `chain` on. Paths are recorded ones."""

    def __init__(
        self,
        project: Project,
        chain: Chain,
        code: str,
        cwd: str,
        redactor: Redactor,
        *,
        name: str | None = None,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        candidates: Iterable[str] = (),
        timeout: float | None = None,
    ) -> None:
        self.chain, self.scope = chain, Scope(project)
        redactor.learn_folder(cwd)
        self.recording = Recording(project, inputs, outputs, redactor=redactor)
        self.logs = {"stdout": LogBuffer(redactor), "stderr": LogBuffer(redactor)}
        number = chain.cells + 1
        stored = project.ledger.content.put(redactor.mask(code.encode(errors="backslashreplace")))
        self._first = self.recording.start(
            name or f"{chain.name}[{number}]", "cell", candidates=candidates,
            extra=[KernelCell(chain.generation, number)], cwd=project.name_exactly(cwd),
            code=stored, after=[chain.last] if chain.last else [], uses=chain.uses,
            variables=chain.variables, timeout=timeout,
        )  # fmt: skip
        chain.cells, chain.last = number, self._first.ref
        self._began = time.monotonic()

    def finish(
        self, status: Status, error: str | None, touches: Touches, env: Mapping[str, str]
    ) -> Step:
        recording, seconds = self.recording, round(time.monotonic() - self._began, 6)
        result = StepFinished(status, "declared", error=error, wall_seconds=seconds)
        if not recording.inputs:
            result.inputs_known, result.gaps = touches.basis, list(touches.gaps)
        interpreter = native(self.chain.interpreter)
        touches.programs[interpreter] = None
        found = discover(touches, self.scope, recording.began_ns, recording.id, self._first.seq)
        result.environments = [measure(recording.project, interpreter, env, self.chain.language)]
        return recording.finish(result, self.logs, found)
