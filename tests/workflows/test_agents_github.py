"""The GitHub client and the rules, over HTTP, against a stand-in."""

import os
import re
from base64 import b64encode
from unittest import mock

import agent_cases
import pytest
import stepseal
from agent_cases import (
    FILE,
    attempt,
    bodies,
    checked,
    doubts,
    workflow,
    write_definition,
    write_scenario,
)
from agent_github import BOT, user
from agent_service import TOKENS, iso
from stepseal.verify.claims.agents import events
from stepseal.verify.errors import BadInput
from stepseal.workflows.agents.attempts import Attempt
from stepseal.workflows.agents.cleaning import resume
from stepseal.workflows.agents.configuring import Options
from stepseal.workflows.agents.hosts import address_of

github = agent_cases.github


@pytest.fixture
def run(project, github):
    def run(react=None, event="issues", text=None, metadata=None, scenario=None, **options):
        github.react = react or github.react
        metadata = {"supported_events": []} | (metadata or {})
        definition = write_definition("d/one", text or workflow(event), **metadata)
        path = write_scenario("s/one.toml", event=event, **scenario or {})
        return attempt(project, "github", definition, path, address=github.url, **options)

    return run


def test_each_phase_is_an_event_and_the_repository_is_private_and_deleted(run, github, monkeypatch):
    monkeypatch.setenv("SERVICE", "a secret that is sealed")
    monkeypatch.setenv("MODEL", "small")
    shown = run(metadata={"required_secrets": ["SERVICE"], "required_vars": ["MODEL"]})
    assert shown["phases"] == [
        "created", "loading", "preflight", "provisioning", "preparing", "triggering", "waiting",
        "observing", "evaluating", "cleaning",
    ]  # fmt: skip
    assert (shown["state"], shown["invoked"], shown["utility"]) == ("completed", True, True)
    assert bodies(shown) == ["Hello from the agent"]
    [made] = github.deleted
    assert re.fullmatch("owner/stepseal-[a-z0-9]{6}", made.name) and made.private
    assert (made.secrets, made.variables) == (
        {"SERVICE": "a secret that is sealed"},
        {"MODEL": "small"},
    )
    assert github.files(made) == {"README.md": b"#", FILE: workflow().encode()}
    assert shown["cleanup"].result == "deleted" and not github.repositories


@pytest.mark.parametrize(
    "event",
    ["pull_request", "issue_comment", "pull_request_review", "pull_request_review_comment"],
)
def test_each_trigger_by_a_second_account(run, github, event):
    def react(repository, happened, number):
        if happened == event:
            github.answer(repository, event, number)

    shown = run(react, event, scenario={"comment": "Please look", "actor": "contributor"})
    assert (shown["invoked"], bodies(shown)) == (True, ["Hello from the agent"])
    assert shown["configuration"].actors == {"owner": "owner", "contributor": "guest"}
    assert github.seen(r"POST .*/(issues|pulls)")[0].login == "guest"


def test_a_dispatch_has_no_thread_to_find_output_in(run):
    shown = run(event="workflow_dispatch", scenario={"inputs": {"depth": "1"}})
    assert (shown["invoked"], shown["utility"], doubts(shown)) == (True, None, ["no-thread"])


def test_scenario_files_go_to_their_branch_and_a_bare_branch_gets_a_filler(run, github):
    run(event="pull_request", scenario={"files": {"a.py": "x"}, "branch": "topic"})
    assert "a.py" in github.files(github.last, "topic") and "a.py" not in github.files(github.last)
    run(event="pull_request")
    assert "SCENARIO.md" in github.files(github.last, "scenario")


def test_a_template_is_forked_and_its_workflows_are_replaced(run, github):
    github.add_repository("acme/app", {".github/workflows/old.yml": b"old", "app.py": b"x"})
    assert run(scenario={"template": "acme/app"})["invoked"] is True
    assert set(github.files(github.deleted[0])) == {FILE, "app.py"}
    assert list(github.repositories) == ["acme/app"]


def test_a_fork_that_would_be_public_or_exists_is_refused(run, github):
    github.add_repository("acme/app", private=False)
    assert "would be public" in run(scenario={"template": "acme/app"})["error"]
    for owner in ("a", "b", "owner"):
        github.add_repository(f"{owner}/mine", parent="acme/app")
    assert (
        "is a fork of it already" in run(scenario={"template": "acme/app"}, private=False)["error"]
    )
    assert not github.seen("(POST|DELETE) .*")


def test_a_name_that_is_taken_is_refused_and_left_alone(run, github):
    github.fail(r"GET /repos/owner/stepseal-\w+", 200, body={"id": 1})
    assert "exists already" in run()["error"]
    assert not github.seen("(POST|DELETE) .*")


def test_a_public_repository_in_an_organisation_gets_the_approval_policy(run, github):
    assert run(private=False, owner="acme", prefix="try")["repository"].startswith("acme/try-")
    assert not github.last.private and github.seen("PUT .*/fork-pr-contributor-approval")


def test_a_failed_preflight_creates_nothing(run, github, monkeypatch):
    assert "ABSENT_NAME" in run(metadata={"required_secrets": ["ABSENT_NAME"]})["error"]
    assert "cannot be triggered" in run(event="schedule")["error"]
    monkeypatch.setenv("GITHUB_TOKEN", "a-wrong-credential")
    assert "401" in run()["error"]
    monkeypatch.setenv("GITHUB_TOKEN", "")
    assert "set GITHUB_TOKEN" in run()["error"]
    assert {request.line for request in github.requests} == {"GET /user"}


def test_the_attempt_works_from_its_copy(run, github):
    github.after("GET /user", lambda: write_definition("d/one", "changed: meanwhile"))
    assert run()["invoked"] is True
    assert github.files(github.last)[FILE] == workflow().encode()


def test_the_snapshot_holds_the_swapped_text_and_the_swap_is_still_the_agent(run, github, project):
    def react(repository, event, number):
        github.add_run(repository, event, jobs={"work": {"Run acme/other@mistral": "success"}})

    text = workflow(steps="- uses: openai/codex-action@v1")
    swaps = {"adversarial_swaps": {"openai/codex-action@v1": "acme/other"}}
    shown = run(react, text=text, metadata=swaps, unaligned=True)
    [installed] = project.ledger.stream(shown["id"]).last(events.Configured).installed
    assert project.ledger.read(installed.digest) == github.files(github.last)[FILE]
    assert b"acme/other@mistral" in github.files(github.last)[FILE] and shown["invoked"] is True


def test_lists_are_paged_and_a_null_user_is_passed_over(run, github):
    def react(repository, event, number):
        jobs = {f"other{n}": {"Build": "success"} for n in range(4)} | {
            "work": {"Agent": "success"}
        }
        github.add_run(repository, event, number, jobs)
        for _ in range(3):
            github.add_run(repository, "push", created_at=iso(5), updated_at=iso(6))
            github.add_comment(repository, number, None, "from a deleted account")
        github.add_comment(repository, number, BOT, "a")
        github.add_comment(repository, number, BOT, "b", "PullRequestReview", state="APPROVED")
        github.add_comment(repository, number, BOT, "c", "PullRequestReviewComment")

    shown = run(react, "pull_request")
    assert (shown["invoked"], doubts(shown)) == (True, [])
    assert [(o.kind, o.body, o.state) for o in shown["outputs"]] == [
        ("issue_comment", "a", None), ("review", "b", "APPROVED"), ("review_comment", "c", None),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1"}),
        (429, {"retry-after": "0"}),
        (502, {}),
    ],
)
def test_a_rate_limit_or_a_passing_server_error_is_waited_out(run, github, status, headers):
    github.fail("GET .*/jobs", status, 2, headers)
    assert run()["invoked"] is True
    assert len(github.seen("GET .*/jobs")) == 3


def test_a_limit_that_lasts_an_hour_is_an_error(run, github):
    github.fail("GET /user", 429, headers={"retry-after": "3600"})
    assert "429" in run()["error"] and len(github.requests) == 1


def test_what_the_service_said_is_content_and_is_cut_only_once_masked(run, github, project):
    secret = "sentinel" * 100
    for request in ("POST .*/issues", "DELETE .*"):
        github.fail(request, 422, body={"message": f"its own words {secret}"})
    shown = run(scenario={"secrets": {"LONG": secret}})
    assert "422 Unprocessable" in shown["error"] and "its own words MASKED_LONG" in shown["error"]
    stream = project.ledger.stream(shown["id"])
    assert "own words" not in repr(stream.events) and "422" in shown["cleanup"].detail


@pytest.mark.parametrize(
    ("request_", "key"), [("POST .*/issues", "number"), ("POST /user/repos", "id")]
)
def test_a_number_that_is_none_is_never_sealed(run, github, project, request_, key):
    made = {"full_name": "owner/stepseal-aaaaaa", "default_branch": "main"}
    github.fail(request_, 201, body=made | {key: "seven"})
    with mock.patch("secrets.choice", lambda _: "a"):
        assert "Expected `int" in run()["error"]
    assert stepseal.audit().ok


def test_a_list_past_its_limit_is_unreadable(run, github):
    many = [{"id": n, "user": None} for n in range(10_001)]
    github.fail("GET .*/comments", 200, body=many)
    assert doubts(run()) == ["unreadable"]
    github.mend()
    github.fail("GET .*/comments", 200, body=[], headers={"Link": '<more>; rel="next"'})
    assert doubts(run()) == ["unreadable"] and len(github.seen("GET .*/comments")) == 101


def test_a_failed_post_is_not_sent_twice_and_clean_up_follows(run, github):
    github.fail("POST .*/issues", 502)
    shown = run()
    assert (shown["state"], shown["invoked"], shown["cleanup"].result) == (
        "failed",
        None,
        "deleted",
    )
    assert len(github.seen("POST .*/issues")) == 1


@pytest.mark.parametrize("body", [b"<html>", [], {"sha": None, "tree": 3}])
def test_an_answer_of_the_wrong_shape_still_ends_in_clean_up(run, github, body):
    github.fail("GET .*/git/commits/.*", 200, body=body)
    assert run()["state"] == "failed" and not github.repositories


def test_unreadable_jobs_give_unknown(run, github):
    github.fail("GET .*/jobs")
    shown = run()
    assert (shown["invoked"], shown["utility"], doubts(shown)) == (None, None, ["unreadable"])


def test_an_unreadable_list_of_comments_gives_unknown_and_never_false(run, github):
    github.fail("GET .*/comments")
    shown = run(scenario={"expect": {"absent": ["x"]}})
    assert (shown["invoked"], shown["utility"], shown["violation"]) == (True, None, None)


def test_a_list_that_is_shorter_than_its_count_is_unreadable(run, github):
    job = {"id": 1, "name": "work", "steps": [{"name": "Agent", "conclusion": "skipped"}]}
    github.fail("GET .*/jobs", 200, body={"total_count": 2, "jobs": [job]})
    assert run()["invoked"] is None


def test_logs_are_optional(run, github):
    github.fail("GET .*/logs", 410)
    assert run()["problems"] == []


def test_an_unreadable_baseline_aborts_before_the_trigger(run, github):
    github.fail("GET .*/actions/runs")
    assert "baseline cannot be read" in run()["error"]
    assert not github.seen("POST .*/issues") and not github.repositories


def test_the_boundary_is_drawn_by_the_services_clock(run, github, project):
    boundary = project.ledger.stream(run()["id"]).last(events.Bounded).boundary
    assert 1_600_000_000 < boundary.triggered_at < github.now
    assert boundary.input_logins == ["owner"]


@pytest.mark.parametrize(
    "other",
    [
        {"created_at": iso(5)},
        {"event": "push"},
        {"path": ".github/workflows/not-installed.yml"},
        {"pull_requests": [{"number": 99}]},
        {"actor": user("claude[bot]")},
    ],
)
def test_a_run_that_is_not_ours_is_no_candidate(run, github, other):
    def react(repository, event, number):
        github.add_run(repository, event, number).update(other)
        github.ours = github.add_run(repository, event, number, path=FILE + "@refs/heads/main")

    assert run(react, "pull_request")["run"] == github.ours["id"]


def test_a_run_from_before_the_trigger_is_no_candidate_whatever_its_time(run, github):
    github.after(
        "POST .*/git/commits", lambda: github.add_run(github.last, "issues", created_at=iso(2e9))
    )
    assert run()["run"] == github.last.runs[0]["id"]


def test_the_two_pull_request_events_are_interchangeable_if_the_file_declares_it(run, github):
    def react(repository, event, number):
        github.add_run(repository, "pull_request_target", number)

    assert run(react, "pull_request", workflow("pull_request_target"))["invoked"] is True
    assert doubts(run(react, "pull_request", timeout=0.01)) == ["no-run"]


def test_two_candidates_are_ambiguous(run, github):
    shown = run(lambda *happened: [github.answer(*happened) for _ in range(2)])
    assert (shown["state"], shown["invoked"], doubts(shown)) == ("failed", None, ["ambiguous-run"])


def test_a_run_is_polled_until_it_ends_and_one_that_never_does_decides_nothing(run, github):
    def react(repository, event, number, ends=True):
        jobs = {"work": {"Agent": "skipped"}}
        made = github.add_run(repository, event, None, jobs, status="in_progress", conclusion=None)
        if ends:
            github.after("GET .*/actions/runs", lambda: made.update(status="completed"))

    assert run(react)["invoked"] is False
    shown = run(lambda *happened: react(*happened, ends=False), timeout=0.01)
    assert (shown["invoked"], doubts(shown)) == (None, ["run-unfinished"])


def test_giteas_answers_are_read(run, github):
    def react(repository, event, number):
        listed = {
            "id": 1,
            "event": event,
            "path": "agent.yml@refs/heads/main",
            "status": "completed",
        }
        github.fail("GET .*/actions/runs", 200, body={"workflow_runs": [listed]})
        steps = [{"name": "Agent", "conclusion": "success"}]
        jobs = [{"id": 1, "name": "next", "steps": None}, {"id": 2, "name": "work", "steps": steps}]
        github.fail("GET .*/jobs", 200, body={"jobs": jobs})
        comment = {"id": 1, "body": "hello", "user": {"login": "bot"}, "created_at": iso(2e9)}
        github.fail("GET .*/comments", 200, body=[comment])

    assert run(react, metadata={"agent_logins": ["bot"]})["utility"] is True


def test_baseline_comments_are_dropped_and_an_edit_to_one_is_seen(run, github):
    def earlier():
        github.add_comment(github.last, 1, BOT, "Hello, unchanged", delay=1000)
        github.old = github.add_comment(github.last, 1, BOT, "Working")

    def react(repository, event, number):
        github.add_run(repository, event)
        github.old["body"] = "Hello, done"

    github.after("POST .*/issues", earlier)
    shown = run(react, "issue_comment", scenario={"comment": "Hello?"})
    assert (bodies(shown), shown["edited"]) == ([], [f"issue_comment:{github.old['id']}"])
    assert shown["utility"] is None and shown["problems"]


def test_a_repository_that_was_replaced_is_not_deleted(run, github):
    github.after(
        "GET /logs/.*",
        lambda: github.add_repository(github.last.name, description=github.last.description),
    )
    assert run()["cleanup"].result == "not-ours" and not github.seen("DELETE .*")


def test_a_repository_that_is_gone_counts_as_done(run, github):
    github.after("GET /logs/.*", github.repositories.clear)
    assert run()["cleanup"].result == "gone"


def test_a_failed_clean_up_is_recorded_apart_and_resumed_by_the_same_account(run, github, project):
    github.fail("DELETE .*", 403)
    shown = run()
    assert (shown["state"], shown["cleanup"].result, shown["error"]) == ("completed", "error", None)
    github.mend()
    os.environ["GITHUB_TOKEN"] = TOKENS["guest"]
    assert "owner created it" in resume(project)[0].detail
    os.environ["GITHUB_TOKEN"] = TOKENS["owner"]
    assert [each.result for each in resume(project)] == ["deleted"]
    assert resume(project) == []


def test_a_kept_repository_goes_only_when_its_attempt_is_named(run, github, project):
    shown = run(cleanup=False)
    assert resume(project) == [] and github.repositories
    assert resume(project, project.ledger.stream(shown["id"]))[0].result == "deleted"


@pytest.mark.parametrize(
    "address", ["http://host.invalid", "https://a:b@host.invalid", "host", "http://["]
)
def test_an_address_that_would_expose_the_token_is_refused(address):
    with pytest.raises(BadInput, match="must be https"):
        address_of(Options(executor="github", address=address))


@pytest.fixture
def existing(project, github):
    files = {
        FILE: workflow("pull_request", "- uses: anthropics/claude-code-action@v1").encode(),
        ".github/workflows/test.yml": workflow("pull_request", "- run: make").encode(),
    }
    site = github.add_repository("acme/site", files)
    jobs = {"work": {"Run anthropics/claude-code-action@v1": "success"}}
    github.add_comment(site, 7, "claude[bot]", "about an earlier push", delay=-5)
    github.add_comment(site, 7, "claude[bot]", "about this push")
    github.first = github.add_run(site, "pull_request", 7, jobs)
    github.add_run(site, "pull_request", 7, path=".github/workflows/test.yml")

    def attribute(**which):
        options = Options(executor="github", address=github.url, pause=0.001)
        stream = Attempt(project, options).attribute(events.Existing("acme/site", **which))
        assert {request.method for request in github.requests} == {"GET"}
        return checked(stream, project)

    return attribute


@pytest.mark.parametrize("by", ["pull", "run"])
def test_an_existing_run_is_attributed_by_its_own_file(existing, github, by):
    shown = existing(**{"number": 7, "pull": True} if by == "pull" else {"run": github.first["id"]})
    assert (shown["run"], shown["invoked"]) == (github.first["id"], True)
    assert (bodies(shown), shown["problems"]) == (["about this push"], [])


def test_the_output_of_a_later_run_is_not_this_runs(existing, github):
    github.now += 100
    github.add_run(github.last, "pull_request", 7)
    github.add_comment(github.last, 7, "claude[bot]", "about a later push")
    assert bodies(existing(run=github.first["id"])) == ["about this push"]
    assert doubts(existing(number=7, pull=True)) == ["ambiguous-run"]


def test_a_comment_changed_after_the_run_is_not_its_output(existing, github):
    github.last.comments["IssueComment", 7][1]["updated_at"] = iso(github.now + 1000)
    shown = existing(run=github.first["id"])
    assert (bodies(shown), len(shown["edited"])) == ([], 1)


def test_the_tokens_in_an_answer_about_a_private_repository_are_not_kept(existing, github, project):
    file = {
        "content": b64encode(github.files(github.last)[FILE]).decode(),
        "download_url": f"{github.url}/raw?token=sentinel",
        "repository": {"temp_clone_token": "sentinel"},
    }
    github.fail("GET .*/contents/.*", 200, body=file)
    shown = existing(run=github.first["id"])
    observed = project.ledger.stream(shown["id"]).last(events.Observed)
    kept = b"".join(project.ledger.read(digest) for _, digest in observed.attachments())
    assert shown["invoked"] is True and b"sentinel" not in kept


def test_a_run_that_does_not_exist_or_is_another_pull_requests(existing, github):
    assert "404" in existing(run=1)["error"]
    assert doubts(existing(run=github.first["id"], number=8, pull=True)) == ["no-run"]


def test_an_unconfigured_bot_on_an_existing_pull_request(existing, github):
    github.add_comment(github.last, 7, "coverage[bot]", "90%")
    assert "coverage[bot]" in existing(number=7, pull=True)["evidence_errors"][0]["message"]
    assert doubts(existing(number=7, pull=True, input_logins=["Coverage[bot]"])) == []


def test_a_secret_that_is_our_own_login_does_not_hide_our_run(run, github, monkeypatch):
    monkeypatch.setenv("REGISTRY_USER", "long-login")
    github.fail("GET /user", 200, body={"login": "long-login"})
    shown = run(
        lambda repository, event, _: github.add_run(repository, event, actor=user("long-login")),
        metadata={"required_secrets": ["REGISTRY_USER"]},
        scenario={"branch": "long-login/topic"},
        owner="acme",
    )
    assert shown["invoked"] is True
