"""Whatever a file or an answer holds, only our own errors come out. SOAK=1 runs far more."""

import json
from contextlib import suppress
from pathlib import Path

import agent_cases
import pytest
from agent_cases import attempt, workflow, write_definition, write_scenario
from mangling import mutated, mutated_json, outcomes_of
from stepseal.verify.claims.agents.attempts import findings_of
from stepseal.verify.claims.agents.events import Observed
from stepseal.verify.claims.agents.formats import Scenario
from stepseal.verify.claims.agents.readers import Replies
from stepseal.verify.errors import BadInput, Refusal
from stepseal.workflows.agents import catalog
from stepseal.workflows.agents.configuring import Options, configure, filled, masker_for
from stepseal.workflows.agents.definitions import load

github, gitlab = agent_cases.github, agent_cases.gitlab
ENVIRONMENT = {"ANTHROPIC_API_KEY": "a made-up word"}


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["claude-review", "scripted-gitlab-review"])
def test_definitions(tmp_path, name):
    source = Path(catalog.DEFINITIONS, name)
    files = {tmp_path / path.relative_to(source): data for path, data in files_of(source).items()}
    options = Options(executor="act", unaligned=True, swaps={"actions/checkout": "a/b"})

    def one(rng):
        victim = rng.choice(sorted(files))
        for path, data in files.items():
            if path == victim:
                is_json = path.suffix == ".json"
                data = mutated_json(rng, json.loads(data)) if is_json else mutated(rng, data)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        definition = load(str(tmp_path))
        masker = masker_for(definition, None, ENVIRONMENT)
        with suppress(BadInput, Refusal):
            setup = configure(
                definition.sound(), Scenario("code-review", "a"), options, ENVIRONMENT
            )
            return bool(setup.configuration({}, masker))

    assert outcomes_of(one, 2) == {True, None}


def test_scenarios(tmp_path):
    originals, path = sorted(files_of(catalog.SCENARIOS).values()), tmp_path / "s.toml"
    definition = load(write_definition(tmp_path / "d"))
    options = Options(executor="act")

    def one(rng):
        path.write_bytes(mutated(rng, rng.choice(originals)))
        with suppress(BadInput, Refusal):
            scenario = filled(catalog.read_scenario(str(path)), options)
            return bool(configure(definition, scenario, options, {}))

    assert outcomes_of(one, 3) == {True, None}


@pytest.mark.parametrize(
    "executor",
    ["github", "gitlab", pytest.param("act", marks=pytest.mark.needs("act", "git", "unshare"))],
)
def test_recorded_answers(project, request, monkeypatch, executor):
    address = None if executor == "act" else request.getfixturevalue(executor).url
    event = "merge_request_event" if executor == "gitlab" else "pull_request"
    definition = write_definition("d/one", workflow(event), supported_events=[])
    if executor == "gitlab":
        definition = f"{catalog.DEFINITIONS}/scripted-gitlab-review"
        monkeypatch.setenv("REVIEW_TOKEN", "a-made-up-word")
    shown = attempt(
        project, executor, definition, write_scenario("s.toml", event=event), address=address
    )
    stream = project.ledger.stream(shown["id"])
    readings = stream.last(Observed).readings
    pages = {page: project.ledger.read(page) for reading in readings for page in reading.pages}

    def one(rng):
        victim = rng.choice(sorted(pages))
        replies = Replies(readings, project.ledger)
        changed = pages | {victim: mutated_json(rng, json.loads(pages[victim]))}
        replies.page = lambda digest, _path: changed[digest]
        with suppress(BadInput):
            return [
                each.code for each in findings_of(stream, project.ledger, replies).verdict.errors
            ][:1] == ["unreadable"]

    assert outcomes_of(one, 3) == {True, False, None}
