"""Reading a local run: the lines of act's JSON log that give results and output."""

from functools import cached_property

from msgspec import Struct, field

from .declared import Declared
from .readers import Job, Output, Reader, Run, Unreadable
from .rules import agent_names

RUNS = "/runs"
LOGIN = "agent-step"


class Line(Struct, omit_defaults=True, rename="camel"):
    job: str = ""
    job_id: str = field(default="", name="jobID")
    job_result: str | None = None
    stage: str | None = None
    step: str = ""
    step_id: list[str] = field(default=[], name="stepID")
    step_result: str | None = None
    raw_output: bool = field(default=False, name="raw_output")
    msg: str = ""


class LocalRun(Struct):
    path: str
    event: str
    began: int
    exit_code: int | None
    """None if act was stopped."""
    lines: list[Line]
    whole_output: bool


class ActReader(Reader):
    """Nothing is posted anywhere, so the agent's output is what its steps printed."""

    @property
    def agent_logins(self) -> list[str]:
        return [LOGIN]

    @cached_property
    def _local(self) -> list[LocalRun]:
        return self.replies.one(RUNS, list[LocalRun])

    def runs(self) -> list[Run]:
        return [
            Run(
                at, run.event, run.path, run.began, None, run.exit_code is not None,
                "success" if run.exit_code == 0 else "failure",
            )
            for at, run in enumerate(self._local, 1)
        ]  # fmt: skip

    def declared(self, run: Run) -> Declared | None:
        return self.case.files.get(run.path)

    def jobs(self, run: Run) -> list[Job]:
        return list(self._jobs(self._local[run.id - 1]).values())

    def _jobs(self, local: LocalRun) -> dict[str, Job]:
        jobs: dict[str, Job] = {}
        for line in local.lines:
            job = jobs.setdefault(line.job, Job(None, line.job.strip(), None, [], line.job_id))
            job.conclusion = line.job_result or job.conclusion
            # The parts of a composite action, and its pre and post stages, bear the step's name.
            if line.step_result and line.stage == "Main" and len(line.step_id) == 1:
                job.steps.append((line.step, line.step_result))
        return jobs

    def outputs(self, run: Run | None) -> list[Output] | None:
        if run is None or (declared := self.declared(run)) is None:
            return []
        local = self._local[run.id - 1]
        if not local.whole_output:
            raise Unreadable("the steps' output, which was too long")
        names = {name: agent_names(declared, job) for name, job in self._jobs(local).items()}
        any_agent = {job.key: job.agent for job in declared.jobs}
        printed: dict[tuple[str, ...], list[str]] = {}
        for line in local.lines:
            if line.raw_output and line.step in names[line.job]:
                printed.setdefault((line.job, *line.step_id[:1]), []).append(line.msg)
            elif line.raw_output and line.step in any_agent.get(line.job_id, ()):
                raise Unreadable("the steps' output, since another step has the agent's name")
        return [
            Output("step_output", at, "".join(lines), LOGIN, True, run.began)
            for at, lines in enumerate(printed.values(), 1)
        ]
