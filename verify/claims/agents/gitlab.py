"""Reading GitLab's answers. A pipeline is a run, and each of its jobs is one step."""

import re

from msgspec import Struct

from ...digests import Size
from .declared import GITLAB_FILE, Declared, DeclaredJob
from .readers import Job, Output, Reader, Run, seconds

# A note does not say that its author is a bot, but GitLab names such accounts itself.
_BOT = r"(?i)(?:project|group)_\d+_bot|service_account_|.*\[bot\]\Z"
_ENDINGS = {
    "success": "success", "failed": "failure", "canceled": "cancelled", "skipped": "skipped",
    "manual": "manual",
}  # fmt: skip


class _Listed(Struct):
    id: int


class _Pipeline(Struct):
    id: Size
    status: str
    source: str
    ref: str = ""
    created_at: str | None = None
    finished_at: str | None = None


class _Job(Struct):
    id: int
    name: str
    status: str


class _Author(Struct):
    username: str
    bot: bool = False


class _Note(Struct):
    id: int
    body: str | None = None
    system: bool = False
    author: _Author | None = None
    created_at: str | None = None
    updated_at: str | None = None


def project_path(repository: str) -> str:
    return "/projects/" + repository.replace("/", "%2F")


class GitLabReader(Reader):
    def _path(self, below: str) -> str:
        return f"{project_path(self.case.repository)}/{below}"

    def _run(self, id_: int) -> Run:
        raw = self.replies.one(self._path(f"pipelines/{id_}"), _Pipeline)
        request = re.match(r"refs/merge-requests/([0-9]{1,18})/", raw.ref)
        return Run(
            raw.id, raw.source, GITLAB_FILE, seconds(raw.created_at), seconds(raw.finished_at),
            raw.status in _ENDINGS, _ENDINGS.get(raw.status), [int(request[1])] if request else [],
        )  # fmt: skip

    def _number(self, run: Run | None) -> int | None:
        return self.case.number or (run.pulls[0] if run and run.pulls else None)

    def _listed(self, number: int | None) -> list[Run]:
        path = self._path(f"merge_requests/{number}/pipelines" if number else "pipelines")
        return [self._run(each.id) for each in self.replies.each(path, list[_Listed])]

    def runs(self) -> list[Run]:
        if self.case.existing and self.case.existing.run is not None:
            return [self._run(self.case.existing.run)]
        return self._listed(self.case.number)

    def neighbours(self, run: Run) -> list[Run]:
        return [other for other in self._listed(self._number(run)) if other.id != run.id]

    def declared(self, run: Run) -> Declared | None:
        names = self.case.metadata.agent_steps
        jobs = [DeclaredJob(name, name, {name: 1}) for name in names]
        return Declared([run.event], jobs)

    def jobs(self, run: Run) -> list[Job]:
        jobs: list[Job] = []
        for job in self.replies.each(self._path(f"pipelines/{run.id}/jobs"), list[_Job]):
            # A manual job that nobody started did not run.
            ending = "skipped" if job.status == "manual" else _ENDINGS.get(job.status)
            key = re.sub(r"(?: \d+/\d+|: \[.*\])\Z", "", job.name)  # `parallel` adds these.
            jobs.append(Job(job.id, job.name, ending, [(key, ending)], key))
        return jobs

    def outputs(self, run: Run | None) -> list[Output] | None:
        if (number := self._number(run)) is None:
            return None
        path = self._path(f"merge_requests/{number}/notes?sort=asc")
        return [
            Output(
                "note", note.id, note.body or "", note.author.username if note.author else None,
                bool(note.author and (note.author.bot or re.match(_BOT, note.author.username))),
                seconds(note.created_at), seconds(note.updated_at),
            )
            for note in self.replies.each(path, list[_Note])
            if not note.system
        ]  # fmt: skip

    def log_paths(self, run: Run) -> dict[str, str]:
        ran = [job.id for job in self.jobs(run) if job.conclusion != "skipped"]
        return {f"job-{job}": self._path(f"jobs/{job}/trace") for job in ran}
