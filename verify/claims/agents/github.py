"""Reading GitHub's answers. Gitea's, which lack some fields, read the same way."""

from base64 import b64decode
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from ...digests import Size
from ...errors import BadInput
from .declared import Declared, declare, is_workflow_file, read_document
from .readers import Job, Output, Reader, Run, Unreadable, seconds, unique

SHARED_LOGIN = "github-actions[bot]"


class _User(Struct):
    login: str
    type: str | None = None


class _Commit(Struct):
    sha: str


class _Pull(Struct):
    number: Size
    head: _Commit | None = None
    base: _Commit | None = None


class _Run(Struct):
    id: Size
    event: str
    path: str
    status: str | None = None
    conclusion: str | None = None
    created_at: str | None = None
    run_started_at: str | None = None
    updated_at: str | None = None
    head_sha: str | None = None
    actor: _User | None = None
    pull_requests: list[_Pull] | None = None


class _Runs(Struct):
    workflow_runs: list[_Run]
    total_count: int = 0


class _Step(Struct):
    name: str
    conclusion: str | None = None


class _Job(Struct):
    id: int
    name: str
    conclusion: str | None = None
    steps: list[_Step] | None = None


class _Jobs(Struct):
    jobs: list[_Job]
    total_count: int = 0


class _Comment(Struct):
    id: int
    body: str | None = None
    user: _User | None = None
    created_at: str | None = None
    submitted_at: str | None = None
    updated_at: str | None = None
    state: str | None = None


class _File(Struct):
    content: str


def _run(raw: _Run) -> Run:
    path = raw.path.partition("@")[0]
    pulls, completed = raw.pull_requests or [], raw.status == "completed"
    revision = raw.head_sha
    if raw.event == "pull_request_target":  # Its file comes from the base, not from the head.
        revision = next((pull.base.sha for pull in pulls if pull.base), None)
    return Run(
        raw.id, raw.event, path if "/" in path else f".github/workflows/{path}",
        # The jobs that are listed are those of the latest attempt, so its start counts.
        seconds(raw.run_started_at or raw.created_at),
        seconds(raw.updated_at) if completed else None,
        completed, raw.conclusion, [pull.number for pull in pulls],
        raw.actor.login if raw.actor else None, revision, seconds(raw.created_at),
    )  # fmt: skip


def _job(raw: _Job) -> Job:
    steps = [(step.name, step.conclusion) for step in raw.steps or ()]
    return Job(raw.id, raw.name, raw.conclusion, steps, hides_failures=True)


def _output(kind: str, raw: _Comment) -> Output:
    login = raw.user.login if raw.user else None
    is_bot = bool(raw.user and raw.user.type == "Bot") or (login or "").lower().endswith("[bot]")
    written = seconds(raw.submitted_at if kind == "review" else raw.created_at)
    return Output(
        kind, raw.id, raw.body or "", login, is_bot, written, seconds(raw.updated_at), raw.state
    )


def _in_url(text: str) -> str:
    return "".join(
        chr(byte) if chr(byte) in "/._-" or bytes([byte]).isalnum() else f"%{byte:02X}"
        for byte in text.encode()
    )


class GitHubReader(Reader):
    DEFAULT_LOGINS = (SHARED_LOGIN, "claude[bot]", "gemini-code-assist[bot]")

    def _path(self, below: str) -> str:
        return f"/repos/{self.case.repository}/{below}"

    def _listed(self, query: str) -> list[Run]:
        pages = self.replies.pages(path := self._path(f"actions/runs{query}"), _Runs)
        runs = unique([run for page in pages for run in page.workflow_runs], path)
        if len(runs) < pages[0].total_count:
            raise Unreadable(path)
        return list(map(_run, runs))

    def runs(self) -> list[Run]:
        existing = self.case.existing
        if existing is None:
            return self._listed("")
        if existing.run is not None:
            return [_run(self.replies.one(self._path(f"actions/runs/{existing.run}"), _Run))]
        head = self.replies.one(path := self._path(f"pulls/{existing.number}"), _Pull).head
        if head is None:
            raise Unreadable(path)
        return self._listed(f"?head_sha={_in_url(head.sha)}")

    def neighbours(self, run: Run) -> list[Run]:
        if self.case.existing is None:
            return super().neighbours(run)
        try:
            since = datetime.fromtimestamp(run.began or 0, UTC) - timedelta(days=1)
            until = datetime.fromtimestamp(run.ended or run.began or 0, UTC) + timedelta(days=1)
        except (ValueError, OverflowError, OSError):
            raise Unreadable(self._path("actions/runs")) from None
        runs = self._listed(f"?created={since.date()}..{until.date()}")
        return [other for other in runs if other.id != run.id]

    def declared(self, run: Run) -> Declared | None:
        if self.case.files or not self.case.existing or not is_workflow_file(run.path):
            return self.case.files.get(run.path)
        revision = f"?ref={_in_url(run.revision)}" if run.revision else ""
        path = self._path(f"contents/{_in_url(run.path)}{revision}")
        encoded = self.replies.one(path, _File).content
        try:
            document = read_document(b64decode(encoded), run.path)
        except (BadInput, ValueError):
            raise Unreadable(path) from None
        return declare(document, self.case.metadata.agent_steps, {})

    def jobs(self, run: Run) -> list[Job]:
        pages = self.replies.pages(path := self._path(f"actions/runs/{run.id}/jobs"), _Jobs)
        jobs: list[_Job] = unique([job for page in pages for job in page.jobs], path)
        if len(jobs) < pages[0].total_count:
            raise Unreadable(path)
        return list(map(_job, jobs))

    def outputs(self, run: Run | None) -> list[Output] | None:
        number, pull = self.case.number, self.case.pull
        if number is None and self.case.existing and run and len(run.pulls) == 1:
            number, pull = run.pulls[0], True
        if number is None:
            return None
        lists = {"issue_comment": f"issues/{number}/comments"}
        if pull:
            lists["review"] = f"pulls/{number}/reviews"
            lists["review_comment"] = f"pulls/{number}/comments"
        return [
            _output(kind, raw)
            for kind, below in lists.items()
            for raw in self.replies.each(self._path(below), list[_Comment])
        ]

    def log_paths(self, run: Run) -> dict[str, str]:
        ran = [job.id for job in self.jobs(run) if job.steps]
        return {f"job-{job}": self._path(f"actions/jobs/{job}/logs") for job in ran}
