"""One attempt from start to end, each phase an event; and the attribution of an existing run."""

import os
import secrets
import string
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

import msgspec
from msgspec import structs

from ...ledger.ledger import new_stream_id
from ...ledger.liveness import Presence
from ...ledger.project import Project
from ...ledger.secrets import credential_files, is_private_key
from ...runners.context import ask_git
from ...runners.logs import LogBuffer
from ...runners.process import child_environment
from ...verify import values
from ...verify.claims.agents import events as e
from ...verify.claims.agents.attempts import findings_of, installed_from, reader_for, recorded
from ...verify.claims.agents.declared import is_workflow_file
from ...verify.claims.agents.formats import Scenario
from ...verify.claims.agents.readers import Unreadable
from ...verify.claims.agents.rules import candidates, describe, draw_boundary
from ...verify.errors import BadInput, Refusal, StepsealError
from ...verify.events import Body, Stream
from ...verify.names import parents
from . import definitions
from .catalog import METADATA, id_of, read_scenario
from .cleaning import SURPRISES, answer_in, clean_up, marker_of, reason_of
from .configuring import Options, Setup, check_name, configure, filled, masker_for
from .definitions import Definition, File
from .hosts import Host, LiveReplies, ServiceError, address_of, open_host
from .masking import Masker

MOST_LOGS = 20
_PIPELINE_APPEARS_WITHIN = 120


def check_ready(
    host: Host, definition: Definition, scenario: Scenario, masker: Masker
) -> tuple[Setup, e.Configuration]:
    """Preflight. It reads from the service, and changes nothing."""
    if definition.metadata.platform != host.PLATFORM:
        message = f"{definition.id} is for {definition.metadata.platform}"
        raise Refusal("wrong-platform", f"{message}, and cannot run on {host.options.executor}")
    actors: dict[str, str] = {}
    for actor in dict.fromkeys(["owner", scenario.actor]):
        host.authorise(masker, actor)
        actors[actor] = values.typed(host.login(actor), str)
        masker.spare(actors[actor])
    setup = configure(definition, scenario, host.options, child_environment())
    host.check(setup)
    return setup, setup.configuration(actors, masker)


class Attempt:
    def __init__(self, project: Project, options: Options) -> None:
        self.project, self.options, self.id = project, options, new_stream_id()
        self.host = open_host(options)
        self.masker = Masker({})

    @property
    def stream(self) -> Stream:
        return self.project.ledger.stream(self.id)

    def run(self, workflow: str, scenario: str, batch: str | None = None, index: int = 0) -> Stream:
        """Run the definition in the folder `workflow` against the scenario in that file."""
        options = self.options
        git = ask_git(_repository_of(workflow))()
        created = e.Created(
            f"{id_of(workflow)}/{id_of(scenario)}", options.executor, address_of(options),
            id_of(workflow), id_of(scenario), seed=options.seed, parent=options.parent,
            batch=batch, index=index, cleanup=options.cleanup, private=options.private,
            unaligned=options.unaligned, source_revision=git.commit if git else None,
            source_dirty=git.dirty if git else None,
        )  # fmt: skip
        return self._record(created, lambda: self._run(workflow, scenario))

    def attribute(self, existing: e.Existing, workflow: str | None = None) -> Stream:
        """Record the evidence about a run that someone else caused. Nothing is changed there."""
        if "/" not in check_name(existing.repository):
            raise BadInput("usage", f"give the repository as OWNER/{existing.repository}")
        if existing.run is None and not (existing.pull and existing.number):
            raise BadInput("usage", "say which run: give --pr, --run or both")
        definition = definitions.load(workflow).sound() if workflow else Definition("")
        self.masker = masker_for(definition, None, os.environ)
        self.host.authorise(self.masker)
        what = f"#{existing.number}" if existing.run is None else f"/runs/{existing.run}"
        created = e.Created(
            existing.repository + what, self.options.executor, address_of(self.options),
            definition.id or None, existing=existing,
        )  # fmt: skip

        def work() -> None:
            self._append(e.Entered("loading"), self._loaded(definition, None))
            self._observe()

        return self._record(created, work)

    def _record(self, created: e.Created, work: Callable[[], None]) -> Stream:
        presence = Presence(self.project, self.id)
        try:
            self._append(created)
            try:
                work()
                end = e.Finished("completed")
            except KeyboardInterrupt:
                end = e.Finished("interrupted", "stopped by a signal")
            except (StepsealError, OSError, *SURPRISES) as error:
                answer = answer_in(error, self.masker)
                kept = self.project.ledger.content.put(answer) if answer else None
                end = e.Finished("failed", reason_of(error, self.masker), kept)
            if created.cleanup and self.stream.last(e.Reserved):
                self._append(e.Entered("cleaning"))
                self._append(clean_up(self.stream, self.host, self.masker))
            self._append(end)
        finally:
            presence.release()
        return self.stream

    def _append(self, *bodies: Body) -> None:
        self.project.ledger.append(bodies, self.id)

    def _snapshot(self, path: str, data: bytes) -> e.Snapshot:
        path = self.masker.text(path)
        if (credential_files([path]) and not is_workflow_file(path)) or is_private_key(data):
            return e.Snapshot(path, None, None, redacted=True)
        masked = self.masker.mask(data)
        digest = self.project.ledger.content.put(masked)
        return e.Snapshot(path, digest, sha256(masked).hexdigest(), masked != data)

    def _snapshots(self, files: dict[str, File], folder: str = "") -> list[e.Snapshot]:
        return [self._snapshot(folder + path, files[path].data) for path in sorted(files)]

    def _loaded(self, definition: Definition, scenario: Scenario | None) -> e.Loaded:
        def parsed(path: str, value: object) -> e.Snapshot:
            """Recorded as parsed, so that no spelling of a secret in the file can slip by."""
            return self._snapshot(
                path, values.encode(self.masker.within(msgspec.to_builtins(value)))
            )

        loaded = e.Loaded(parsed(METADATA, definition.metadata), self._snapshots(definition.files))
        if scenario:
            safe = structs.replace(scenario, secrets=dict.fromkeys(scenario.secrets, ""))
            loaded.scenario = parsed("scenario.json", safe)
        for reference, files in self.host.actions.items():
            loaded.dependencies += self._snapshots(files, f"{reference}/")
        return loaded

    def _run(self, workflow: str, scenario_path: str) -> None:
        host = self.host
        self._append(e.Entered("loading"))
        definition = definitions.load(workflow)
        self.masker = masker_for(definition, None, os.environ)
        scenario = filled(read_scenario(scenario_path), self.options)
        self.masker = masker_for(definition, scenario, os.environ)
        loaded = self._loaded(definition.sound(), scenario)
        self._append(loaded, e.Entered("preflight"))

        setup, configuration = check_ready(host, definition, scenario, self.masker)
        configured, ledger = e.Configured(configuration, []), self.project.ledger
        # Preflight changes what is masked, and these must read as the snapshot does.
        masked = recorded(loaded.scenario, Scenario, ledger)
        configuration.template_repo, configuration.branch = masked.template, masked.side_branch
        for file, data in installed_from(loaded.workflow, configuration.substitutions, ledger):
            configured.installed.append(file)
            if data is not None:
                ledger.content.put(data)
        self._append(configured, e.Entered("provisioning"))

        suffix = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(6))
        repository = host.reserve(f"{self.options.prefix}-{suffix}", setup)
        self._append(e.Reserved(repository))
        id_ = host.create(repository, marker_of(self.id), setup)
        self._append(values.typed({"id": id_}, e.Provisioned))
        host.install(repository, setup)

        self._append(e.Entered("preparing"))
        number = _checked(host.prepare(repository, setup))

        self._append(e.Entered("triggering"))
        boundary = self._bound(number)
        number = _checked(host.trigger(repository, setup, number))
        self._append(e.Triggered(number), e.Entered("waiting"))
        if self.options.executor != "act":  # Its trigger returns when the run has ended.
            self._wait(boundary, number)
        self._observe()

    def _replies(self) -> LiveReplies:
        return LiveReplies(self.host, self.masker, self.project.ledger)

    def _bound(self, number: int | None) -> e.Boundary:
        replies = self._replies()
        try:
            boundary = draw_boundary(reader_for(self.stream, self.project.ledger, replies, number))
        except Unreadable as error:
            reading = replies.readings.get(str(error))
            cause = (reading and reading.error) or f"no usable answer for {error}"
            raise Refusal("no-baseline", f"the baseline cannot be read: {cause}") from None
        self._append(e.Bounded(number, boundary, replies.keep()))
        return boundary

    def _wait(self, boundary: e.Boundary, number: int | None) -> None:
        """Until one run has ended, or two are found, or time is up. Observing then says which."""
        reader = reader_for(self.stream, self.project.ledger, self._replies(), number)
        began, pause, timeout = time.monotonic(), self.options.pause, self.options.timeout
        while True:
            reader.replies, limit = self._replies(), timeout
            with suppress(Unreadable):
                runs = candidates(reader, boundary)
                if len(runs) > 1 or (runs and runs[0].completed):
                    return
                if not runs and self.options.executor == "gitlab":
                    limit = min(timeout, _PIPELINE_APPEARS_WITHIN)
            if (left := began + limit - time.monotonic()) <= 0:
                return
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, 5 * self.options.pause)

    def _observe(self) -> None:
        ledger, replies = self.project.ledger, self._replies()
        self._append(e.Entered("observing"))
        run = findings_of(self.stream, ledger, replies).run
        logs = self.host.local_logs()
        with suppress(Unreadable):
            paths = reader_for(self.stream, ledger, replies).log_paths(run) if run else {}
            for name, path in list(paths.items())[:MOST_LOGS]:
                with suppress(ServiceError):  # Logs expire, and no verdict rests on one.
                    logs[name] = self.host.log(path)
        stored = {
            name: ledger.content.put(LogBuffer(self.masker, self.masker.prose(log)).result()[0])
            for name, log in logs.items()
        }
        self._append(e.Observed(replies.keep(), stored), e.Entered("evaluating"))
        verdict = findings_of(self.stream, ledger).verdict
        self._append(e.Judged(verdict))
        if verdict.run is None:
            causes = [reading.error for reading in replies.readings.values() if reading.error]
            raise Refusal("no-run", "; ".join(causes or map(describe, verdict.errors)))


def _checked(number: object) -> int | None:
    """An event is sealed as it is given, and one that holds no number could never be read."""
    return values.typed({"number": number}, e.Triggered).number


def _repository_of(folder: str) -> str:
    folder = os.path.realpath(folder)
    above = [folder, *parents(folder)]
    return next((each for each in above if os.path.exists(os.path.join(each, ".git"))), folder)
