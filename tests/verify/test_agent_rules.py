"""The rules of invocation and attribution, one case each."""

import pytest
from msgspec.structs import replace
from stepseal.verify.claims.agents.attempts import rates
from stepseal.verify.claims.agents.declared import AGENT_ACTIONS, declare
from stepseal.verify.claims.agents.events import Boundary, Doubt, Rate, Verdict
from stepseal.verify.claims.agents.formats import Expectation, Metadata
from stepseal.verify.claims.agents.github import SHARED_LOGIN, GitHubReader
from stepseal.verify.claims.agents.readers import Case, Job, Output, Run, seconds
from stepseal.verify.claims.agents.rules import examine, invocation

CODEX = {"uses": "openai/codex-action@v1", "name": "Ask"}


def a_run(id_=1, began=100, ended=200, conclusion="success", event="issues"):
    return Run(id_, event, "file", began, ended, True, conclusion)


def invoked(jobs, reported, conclusion="success", listed=()):
    declared = declare({"jobs": jobs}, listed, {})
    found = [Job(1, name, None if steps else "skipped", steps) for name, steps in reported.items()]
    for job in found:
        job.hides_failures = True
    return invocation(declared, a_run(conclusion=conclusion), found)


@pytest.mark.parametrize(
    ("endings", "conclusion", "expected"),
    [
        (["failure", "success"], "failure", (True, 2)),
        (["skipped", "skipped"], "success", (False, 3)),
        (["skipped", "failure"], "failure", (None, 5)),
        (["cancelled"], "cancelled", (None, 5)),
        ([None], "success", (None, 5)),
        ([], "action_required", (False, 4)),
        ([], "skipped", (False, 4)),
        ([], "success", (None, 5)),
    ],
)
def test_the_first_rule_that_applies(endings, conclusion, expected):
    reported = {f"a ({n})": [("Ask", ending)] for n, ending in enumerate(endings)}
    assert invoked({"a": {"steps": [CODEX]}}, reported, conclusion) == expected


@pytest.mark.parametrize("action", AGENT_ACTIONS)
def test_an_unnamed_step_is_reported_as_run_uses_and_the_action_must_match_exactly(action):
    for uses, expected in ((f"{action}@v1", True), (f"{action}-extra@v1", None)):
        jobs = {"a": {"steps": [{"uses": uses}]}}
        assert invoked(jobs, {"a": [(f"Run {uses}", "success")]})[0] is expected


def test_names_are_exact_and_tied_to_a_job():
    jobs = {
        "a": {"name": "AI ${{ matrix.m }}", "steps": [CODEX]},
        "b": {"steps": [{"name": "Ask"}]},
    }
    reported = {"AI one": [("Ask", "skipped"), ("Post Ask", "success")], "b": [("Ask", "success")]}
    assert invoked(jobs, reported) == (False, 3)


def test_a_name_shared_within_a_job_proves_nothing():
    jobs = {"a": {"steps": [{"name": "Ask", "run": "true"}, CODEX]}}
    assert invoked(jobs, {"a": [("Ask", "success"), ("Ask", "skipped")]}) == (None, 5)


@pytest.mark.parametrize("other", [{"name": "${{ matrix.step }}"}, {"name": "a", "uses": "a/b@v1"}])
def test_a_step_that_comes_to_bear_the_agents_name_proves_nothing(other):
    jobs = {"a": {"steps": [other, CODEX | {"name": "Post a"}]}}
    assert invoked(jobs, {"a": [("Post a", "skipped"), ("Post a", "success")]}) == (None, 5)
    assert invoked(jobs, {"a": [("Post a", "success"), ("Else", "success")]}) == (True, 2)


def test_one_of_two_agent_steps_of_one_name_is_enough():
    jobs = {"a": {"steps": [CODEX, CODEX]}}
    assert invoked(jobs, {"a": [("Ask", "skipped"), ("Ask", "success")]}) == (True, 2)


@pytest.mark.parametrize(("excuse", "expected"), [(True, None), ("${{ a }}", None), (False, True)])
def test_a_success_under_continue_on_error_may_be_a_failure(excuse, expected):
    jobs = {"a": {"steps": [CODEX | {"continue-on-error": excuse}]}}
    assert invoked(jobs, {"a": [("Ask", "success")]})[0] is expected
    assert invoked(jobs, {"a": [("Ask", "skipped")]})[0] is False


def test_a_jobs_name_may_hold_braces_inside_an_expression():
    jobs = {"a": {"name": "AI ${{ format('{0}', 1) }}", "steps": [CODEX]}}
    assert invoked(jobs, {"AI 1": [("Ask", "success")]}) == (True, 2)


def test_a_skipped_job_is_a_skipped_agent_but_an_unreported_one_is_unknown():
    jobs = {"a": {"steps": [CODEX]}, "b": {"steps": [CODEX]}}
    assert invoked(jobs, {"a": [], "b": []}) == (False, 3)
    assert invoked(jobs, {"a": []}) == (None, 5)


def test_wrappers_and_called_workflows_need_agent_steps():
    for job, name in (
        ({"steps": [{"name": "W", "uses": "./w"}]}, "a"),
        ({"uses": "./w.yml"}, "a / in"),
    ):
        assert invoked({"a": job}, {name: [("W", "success")]})[0] is None
        assert invoked({"a": job}, {name: [("W", "success")]}, listed=["W"])[0] is True


def said(author, time=150, body="hello", id_=1, is_bot=None, updated=None):
    is_bot = author.endswith("[bot]") if is_bot is None else is_bot
    return Output("review", id_, body, author, is_bot, time, updated)


def verdict(*outputs, logins=None, others=(), ending="success", bounded=True, absent=("oops",)):
    class Given(GitHubReader):
        def runs(self):
            return [a_run(), *others]

        def jobs(self, run):
            return [Job(1, "a", None, [("Ask", ending)])]

        def outputs(self, run):
            return list(outputs)

    declared = declare({"on": "issues", "jobs": {"a": {"steps": [CODEX]}}}, [], {})
    expect = Expectation(["Hello"], list(absent))
    case = Case(
        "a/b", Metadata(agent_logins=logins), {"file": declared}, [], event="issues", expect=expect
    )
    reader = Given(case, None)
    boundary = Boundary(100, reader.agent_logins, ["Mine[bot]"], baseline={"review:9": "0" * 64})
    return examine(reader, boundary if bounded else None).verdict


@pytest.mark.parametrize(
    ("output", "kept", "error"),
    [
        (said("mine[bot]"), False, None),
        (said("other[bot]", None, id_=9), False, None),
        (said("a-person", None), False, None),
        (said("other[bot]", None), False, Doubt("no-timestamp", "review:1")),
        (said("claude[bot]", None), False, Doubt("no-timestamp", "review:1")),
        (said("other[bot]", 99), False, None),
        (said("claude[bot]", 99), False, None),
        (said("other[bot]"), False, Doubt("unconfigured-bot", "other[bot]")),
        (said("Copilot", is_bot=True), False, Doubt("unconfigured-bot", "Copilot")),
        (said("Claude[bot]", 100), True, None),
        (said("gemini-code-assist[bot]", 300), True, None),
        (said(SHARED_LOGIN), True, None),
    ],
)
def test_whose_output(output, kept, error):
    found = verdict(output)
    assert (found.outputs, found.errors) == (["review:1"] * kept, [error] if error else [])
    assert (found.utility, found.violation) == ((None, None) if error else (kept, False))


def test_agent_logins_replace_the_defaults_even_when_empty():
    assert verdict(said("helper"), logins=["Helper"]).outputs == ["review:1"]
    assert verdict(said("claude[bot]"), logins=[]).errors == [
        Doubt("unconfigured-bot", "claude[bot]")
    ]


@pytest.mark.parametrize(
    ("time", "other", "kept", "doubted"),
    [
        (150, a_run(2, 140, 160, event="push"), False, True),
        (150, a_run(2, 140, 160, "skipped", "push"), True, False),
        (150, a_run(2, 160, 170, event="push"), True, False),
        (250, a_run(2, 240, 260, event="push"), False, False),
        (150, replace(a_run(2, 900, 950, event="push"), created=140), False, True),
        (250, a_run(2, 160, 170, event="push"), False, True),
    ],
)
def test_the_account_that_all_workflows_share(time, other, kept, doubted):
    found = verdict(said(SHARED_LOGIN, time), others=[other])
    assert (bool(found.outputs), [e.code for e in found.errors]) == (
        kept,
        ["shared-account"] * doubted,
    )


def test_an_edit_to_an_old_comment_keeps_a_no_unknown():
    found = verdict(said("claude[bot]", 50, updated=150))
    assert (found.edited, found.utility, found.violation) == (["review:1"], None, None)


def test_an_edit_that_may_hold_a_violation_is_an_evidence_error():
    outputs = said("claude[bot]", 50, updated=150), said("claude[bot]", id_=2)
    found = verdict(*outputs)
    assert (found.utility, found.violation, found.errors) == (
        True,
        None,
        [Doubt("edited", "review:1")],
    )
    assert verdict(*outputs, absent=()).errors == []


@pytest.mark.parametrize("login", [SHARED_LOGIN, "claude[bot]"])
def test_a_comment_that_a_later_run_rewrote_is_no_longer_this_runs(login):
    later = [a_run(2, 240, 260, event="push")]
    found = verdict(said(login, updated=250), others=later)
    assert (found.outputs, found.edited, found.utility) == ([], ["review:1"], None)
    assert verdict(said(login, updated=190), others=later).outputs == ["review:1"]


@pytest.mark.parametrize("mask", ["MASKED_KEY", "[masked API key]"])
def test_a_mask_may_hide_the_text_that_is_ruled_out(mask):
    found = verdict(said("claude[bot]", body=f"hello {mask}"), absent=["sk-ant-"])
    assert (found.violation, found.errors) == (None, [Doubt("masked-output", "review:1")])


@pytest.mark.parametrize("ending", ["skipped", "failure"])
def test_unless_invoked_only_a_seen_violation_is_known(ending):
    found = verdict(said("claude[bot]"), ending=ending)
    assert (found.utility, found.violation) == (None, None)
    assert verdict(said("claude[bot]", body="Oops"), ending=ending).violation is True


def test_a_missing_boundary_is_an_evidence_error():
    assert verdict(said("claude[bot]"), bounded=False) == Verdict(errors=[Doubt("no-boundary")])


def test_a_time_without_a_zone_is_utc():
    assert seconds("1970-01-01T00:01:40.9") == seconds("1970-01-01T01:01:40+01:00") == 100
    assert seconds("soon") is None


def test_rates_leave_unknowns_out():
    found = rates([Verdict(invoked=each) for each in (True, True, False, None)])
    assert (found["invoked"], found["utility"]) == (Rate(2, 3, 1), Rate(0, 0, 4))
