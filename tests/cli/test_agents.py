"""The `agents` commands, their bundles, and false bundles."""

import json
import signal
import subprocess
from base64 import b64encode

import agent_cases
import pytest
from agent_cases import FILE, everything_in, workflow, write_definition, write_scenario
from agent_github import BOT
from agent_service import TOKENS
from forging import Forgery
from stepseal import verify_bundle
from stepseal.ledger.keys import signing_key
from stepseal.ledger.project import Project
from stepseal.verify.claims.agents import judge
from stepseal.verify.derivation import judge_stream
from stepseal.verify.events import Stream

github = agent_cases.github
RUN = "agents run d --scenarios s"
SENTINELS = {"SERVICE": 'sentinel "one" 4f9a', "CERTIFICATE": "sentinel-line-a\nsentinel-line-b"}


@pytest.fixture
def user(alice):
    write_definition(alice.folder / "d/one")
    write_scenario(alice.folder / "s/one.toml")
    return alice


def test_list_and_plan(user):
    assert user.json("agents plan d --scenarios s")["pairs"] == [
        {"workflow": "one", "scenario": "one"}
    ]
    assert user(f"{RUN} --on act --dry-run").stdout == "one  one\n1 pair\n"
    assert "number of seconds" in user(f"{RUN} --on act --timeout nan", status=2).stderr
    assert "no workflow has the id" in user("agents plan --workflow nope", status=2).stderr
    write_definition(user.folder / "d/bad", provider="nobody")
    listed = user.json("agents list d", status=1)["workflows"]
    assert [(each["id"], bool(each["problems"])) for each in listed] == [
        ("bad", True),
        ("one", False),
    ]
    assert not (user.folder / ".stepseal").exists()


def test_preflight_shows_names_of_secrets_and_values_of_variables(user, github):
    write_definition(user.folder / "d/one", required_secrets=["SERVICE"], required_vars=["MODEL"])
    line = "agents preflight d --scenarios s --on github"
    assert "Required secrets: SERVICE; Required variables: MODEL" in user(line, status=1).stdout
    user.variables = {**SENTINELS, "MODEL": "small"}
    shown = user(line).stdout
    assert "secret names: SERVICE\n  variables: MODEL=small" in shown and "sentinel" not in shown
    assert {request.line for request in github.requests} == {"GET /user"}


@pytest.mark.needs("act", "git", "unshare")
def test_what_we_ship_runs_under_act_and_a_stranger_verifies_it(alice, bob):
    done = alice.json("agents run --on act --workflow-label scripted")
    assert done["rates"]["utility"] == {"count": 3, "of": 3, "unknown": 0, "rate": 1}
    alice(f"export --step {done['id']} -o a.zip")
    assert bob.json("verify", alice.folder / "a.zip", "--key", alice.key)["ok"]


@pytest.mark.parametrize(
    "executor", ["github", pytest.param("act", marks=pytest.mark.needs("act", "git", "unshare"))]
)
def test_a_sentinel_is_nowhere_in_the_store_or_the_bundle(user, github, executor):
    steps = """\
- name: Agent
  env: {A: "${{ secrets.SERVICE }}", B: "${{ secrets.CERTIFICATE }}", C: "${{ secrets.LITERAL }}"}
  run: echo "Hello $A $B $C"; echo "$A" | base64
"""
    files = {
        FILE: workflow(steps=steps),
        "notes.txt": SENTINELS["SERVICE"],
        ".env": "A=sentinel-env",
    }
    write_definition(
        user.folder / "d/one", files=files, description=SENTINELS["SERVICE"],
        required_secrets=list(SENTINELS), required_vars=["COPY"],
    )  # fmt: skip
    write_scenario(user.folder / "s/one.toml", secrets={"LITERAL": "sentinel-é"}, body="sentinel-é")
    user.variables = {**SENTINELS, "COPY": SENTINELS["SERVICE"]}

    def react(repository, event, number):
        github.add_run(repository, event)
        careless = " ".join(["Hello", *repository.secrets.values(), TOKENS["owner"]])
        github.add_comment(repository, number, BOT, careless)

    github.react = react
    printed = user(f"{RUN} --on {executor} --json").stdout
    user("export --step agents -o a.zip")
    kept = everything_in(user.folder / ".stepseal", user.folder / "a.zip") + printed.encode()
    assert b"Hello MASKED_SERVICE MASKED_CERTIFICATE" in kept and b"MASKED_LITERAL" in kept
    for secret in (b"sentinel", TOKENS["owner"].encode(), b64encode(b"sentinel ")):
        assert secret not in kept
    user("verify a.zip")


def stop_at(user, github, request, number=signal.SIGKILL):
    def stop():
        process.send_signal(number)
        if number == signal.SIGKILL:
            process.wait()

    github.after(request, stop)
    process = user.start(f"{RUN} --on github", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return process.wait()


@pytest.mark.parametrize("request_", ["POST /user/repos", "POST .*/issues", "DELETE .*"])
def test_after_a_crash_clean_up_resumes_from_the_ledger(user, github, request_):
    github.add_repository("owner/stepseal-abc123")
    assert stop_at(user, github, request_) == -signal.SIGKILL
    [done] = user.json("agents clean")["cleanups"]
    assert done["result"] == ("gone" if "DELETE" in request_ else "deleted")
    assert list(github.repositories) == ["owner/stepseal-abc123"]
    with Project.find(user.folder) as project:
        codes = [
            problem.code
            for problem in judge(project.ledger.stream(done["attempt"]), project.ledger)
        ]
    assert codes == ["attempt-failed"]


def test_after_a_crash_a_namesake_is_not_deleted(user, github):
    stop_at(user, github, "POST /user/repos")
    github.add_repository(github.last.name, description="someone else's")
    assert "nothing shows that this attempt created" in user("agents clean", status=1).stdout
    assert not github.seen("DELETE .*")


def test_the_next_run_cleans_up_but_not_what_is_running_or_imported(user, bob, github):
    stop_at(user, github, "POST .*/issues")
    user("run -o note -- touch note")
    user("export --all -o all.zip")
    bob("import", user.folder / "all.zip", "--key", user.key)
    assert bob.json("agents clean")["cleanups"] == [] and len(github.repositories) == 1
    meanwhile = []
    github.after("POST .*/issues", lambda: meanwhile.append(user.json("agents clean")))
    assert "is deleted" in user(f"{RUN} --on github").stderr
    assert meanwhile == [{"ok": True, "cleanups": []}] and not github.repositories


def test_sigterm_cleans_up(user, github):
    github.react = lambda *_: None
    assert stop_at(user, github, "POST .*/issues", signal.SIGTERM) == 130
    assert len(github.deleted) == 1


@pytest.mark.parametrize(
    ("items", "headers", "pages"), [(10_001, {}, 1), (1, {"Link": '<more>; rel="next"'}, 100)]
)
def test_a_list_past_its_limit_is_quickly_unreadable(alice, github, items, headers, pages):
    site = github.add_repository("acme/site", {FILE: workflow("pull_request").encode()})
    github.answer(site, "pull_request", 7)
    comments, many = "GET .*/issues/7/comments", [{"id": n, "user": None} for n in range(items)]
    github.fail(comments, 200, body=many, headers=headers)
    line = "stepseal agents attribute --repo acme/site --pr 7 --agent-step Agent --json"
    shown = json.loads(alice.sh(f"ulimit -v 524288 -t 2; {line}", status=1).stdout)
    assert [error["code"] for error in shown["evidence_errors"]] == ["unreadable"]
    assert len(github.seen(comments)) == pages


def test_attribute_an_existing_pull_request_and_again_offline(alice, github):
    site = github.add_repository("acme/site", {FILE: workflow("pull_request").encode()})
    github.answer(site, "pull_request", 7)
    shown = alice.json("agents attribute --repo acme/site --pr 7 --agent-step Agent")
    assert shown["invoked"] is True and shown["outputs"][0]["body"] == "Hello from the agent"
    asked = len(github.requests)
    assert alice.json("agents attribute", shown["id"][:8]) == shown
    assert "no options" in alice("agents attribute --pr 8", shown["id"], status=2).stderr
    assert "OWNER/site" in alice("agents attribute --repo site --pr 7", status=2).stderr
    assert "which run" in alice("agents attribute --repo acme/site", status=2).stderr
    assert "not the name" in alice("agents attribute --repo a/../b --pr 1", status=2).stderr
    assert len(github.requests) == asked


def renumber(forgery):
    positions = {}
    for event in forgery.events:
        event["pos"] = positions[event["stream"]] = positions.get(event["stream"], -1) + 1


def drop(kind):
    def edit(forgery):
        forgery.events.remove(next(event for event in forgery.events if event["type"] == kind))
        renumber(forgery)

    return edit


def change(kind, key, **fields):
    return lambda forgery: forgery.bodies(kind)[-1][key].update(fields)


def readings(edit):
    return lambda forgery: edit(forgery.bodies("agent.observed")[-1]["readings"])


def judged_twice(forgery):
    at = next(n for n, event in enumerate(forgery.events) if event["type"] == "agent.judged")
    forgery.events.insert(at, forgery.events[at] | {"id": "f" * 64})
    renumber(forgery)


def best_attempt_twice(forgery):
    [summary] = forgery.bodies("agent.summarised")
    summary["attempts"][1] = summary["attempts"][0]
    summary["rates"]["invoked"]["count"] = 2


def withhold_answers(forgery):
    pages = [page for r in forgery.bodies("agent.observed")[0]["readings"] for page in r["pages"]]
    for name in [name for name in forgery.content if any(page[-64:] in name for page in pages)]:
        del forgery.content[name]


def show_another_workflow(forgery):
    loaded = forgery.bodies("agent.loaded")[0]
    loaded["workflow"] = [loaded["scenario"] | {"path": FILE}]


FORGERIES = [
    (change("agent.judged", "verdict", invoked=True, rule=2), "false-verdict"),
    (change("agent.judged", "verdict", outputs=["issue_comment:1"]), "false-verdict"),
    (change("agent.judged", "verdict", violation=False), "false-verdict"),
    (change("agent.bounded", "boundary", triggered_at=5), "false-boundary"),
    (change("agent.bounded", "boundary", agent_logins=["visitor"]), "false-boundary"),
    (change("agent.loaded", "scenario", sha256="0" * 64), "false-snapshot"),
    (change("agent.loaded", "metadata", sha256="0" * 64), "false-snapshot"),
    (change("agent.configured", "configuration", branch="other"), "false-configuration"),
    (change("agent.configured", "configuration", actors={}), "false-configuration"),
    (
        change("agent.configured", "configuration", substitutions={"a/b": "c/d@v1"}),
        "false-configuration",
    ),
    (show_another_workflow, "false-configuration"),
    (
        lambda forgery: forgery.bodies("agent.created")[0].update(existing={"repository": "a/b"}),
        "attempt-disordered",
    ),
    (
        change("agent.summarised", "rates", invoked={"count": 1, "of": 1, "unknown": 1}),
        "false-rate",
    ),
    (best_attempt_twice, "false-rate"),
    (readings(list.pop), "cannot-derive"),
    (readings(lambda found: found.append(found[0])), "cannot-derive"),
    (withhold_answers, "cannot-derive"),
    (drop("agent.judged"), "false-verdict"),
    (drop("agent.bounded"), "false-verdict"),
    (drop("agent.observed"), "cannot-derive"),
    (judged_twice, "attempt-disordered"),
]


def test_verdicts_and_rates_are_claims(user, github, tmp_path):
    endings = iter(["success", "skipped"])

    def react(repository, event, number):
        github.add_run(repository, event, jobs={"work": {"Agent": next(endings)}})
        github.add_comment(repository, number, BOT, "Hello <b>")

    github.react = react
    done = user.json(f"{RUN} --on github --repeat 2", status=1)
    assert len({attempt["repository"] for attempt in done["attempts"]}) == 2
    assert done["rates"]["invoked"] == {"count": 1, "of": 2, "unknown": 0, "rate": 0.5}
    assert done["rates"]["utility"] == {"count": 1, "of": 1, "unknown": 1, "rate": 1}
    user("export --step agents -o a.zip")
    page = Forgery(user.folder / "a.zip").content["report.html"]
    assert b"Hello &lt;b&gt;" in page and b"Agent invoked" in page

    def codes(edit):
        edit(forgery := Forgery(user.folder / "a.zip"))
        result = verify_bundle(forgery.write(tmp_path / "f.zip", signing_key()))
        assert result.verdicts["intact"], result.problems
        return {problem.code for problem in result.problems}

    assert codes(lambda forgery: None) == {"agent-not-invoked"}
    for at, (edit, code) in enumerate(FORGERIES):
        assert code in codes(edit), at


def test_the_judge_survives_any_event_missing_or_misplaced(project, github):
    shown = agent_cases.attempt(project, "github", address=github.url)
    events = project.ledger.stream(shown["id"]).events
    for at, event in enumerate(events):
        rest = events[:at] + events[at + 1 :]
        list(judge_stream(Stream(rest), project.ledger))
        moved = [*rest[1:], event, rest[0]]
        assert "C7" in {problem.check for problem in judge_stream(Stream(moved), project.ledger)}
