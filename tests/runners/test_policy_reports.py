"""CI identities, logs and JUnit."""

import pytest
from containers import Repo, policy, step
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml
from queues import NO_OP
from stepseal.ledger.report.sections.policy import render
from stepseal.ledger.secrets import Redactor
from stepseal.runners.policies.adapters import ci_job, junit_report
from stepseal.runners.policies.planning import make_order
from stepseal.runners.policies.repository import Repository
from stepseal.runners.policies.running import CappedLog, run_order
from stepseal.verify.errors import BadInput

GITHUB = {
    "GITHUB_ACTIONS": "true", "GITHUB_REPOSITORY": "lab/pipeline", "GITHUB_RUN_ID": "17",
    "GITHUB_RUN_ATTEMPT": "2", "GITHUB_JOB": "unit", "GITHUB_SERVER_URL": "https://git.example",
    "GITHUB_TOKEN": "not-for-the-record",
}  # fmt: skip
GITLAB = {
    "GITLAB_CI": "true", "CI_PROJECT_PATH": "lab/pipeline", "CI_PIPELINE_ID": "5",
    "CI_JOB_ID": "50", "CI_JOB_URL": "https://lab.example/50", "CI_JOB_TOKEN": "not-for-the-record",
}  # fmt: skip
JENKINS = {"JENKINS_URL": "https://ci.example", "JOB_NAME": "lab/main", "BUILD_NUMBER": "9"}


@pytest.mark.parametrize(
    ("variables", "adapter", "id_", "url"),
    [
        (GITHUB, "github", "lab/pipeline:17:2:unit",
         "https://git.example/lab/pipeline/actions/runs/17/attempts/2"),
        (GITLAB, "gitlab", "lab/pipeline:5:50", "https://lab.example/50"),
        (JENKINS, "jenkins", "lab/main:9", None),
    ],
)  # fmt: skip
def test_each_providers_job_is_recognised(variables, adapter, id_, url):
    job = ci_job(variables)
    assert (job.adapter, job.id, job.url) == (adapter, id_, url)
    assert "not-for-the-record" not in repr(job)


def test_an_identity_is_never_made_up():
    assert ci_job({}) is None and ci_job(GITHUB, "script") is None
    assert ci_job({}, None, "nightly-3").id == "nightly-3"
    with pytest.raises(BadInput, match="CI_JOB_ID"):
        ci_job(GITHUB, "gitlab")


@given(st.integers(1, 40_000), st.integers(0, 9000), st.integers(1, 70_000))
def test_no_cut_of_a_log_shows_part_of_a_secret(cap, repeats, chunk):
    secret = "QWERTYUIOPQWERTY"
    log, data = CappedLog(cap, Redactor({"A_KEY": secret})), f"{secret} x\n".encode() * repeats
    for at in range(0, len(data), chunk):
        log.write(data[at : at + chunk])
    kept = log.result()
    assert log.total == len(data) and len(kept) <= cap
    assert not set(kept) & set(b"QWRTUIOP")


def test_masks_cannot_take_a_log_past_its_cap():
    (log := CappedLog(100, Redactor({}))).write(b"a://b:c@d\n" * 10)
    assert len(log.result()) <= 100 < log.total


def test_junit_and_the_report_keep_text_as_text(alice, project):
    checks = [
        step("odd", "<b>\x1b]]>"),
        step("style", "false", required=False),
        step("unit", "false"),
    ]
    repo = Repo(alice).approve(policy(checks, mode="verify", name='<i>"Checks"'))
    repository = Repository(str(repo.path))
    order = make_order(repository, "verify", repo.base, repo.base, None)
    run = run_order(project, repository, order, lambda: None, ci=ci_job(GITLAB), engine=NO_OP)
    (suite,) = JUnitXml.fromstring(junit_report(run, project.ledger))
    assert (suite.name, suite.tests, suite.failures, suite.skipped) == ('<i>"Checks"', 3, 1, 1)
    assert next(iter(suite)).system_out == "ran <b>\ufffd]]>\n"
    assert {p.name: p.value for p in suite.properties()}["ci_job"] == "lab/pipeline:5:50"
    page = render(project.ledger.stream(run.id), project.ledger)
    assert "1 of 3" in page and "&lt;b&gt;" in page and "<b>" not in page
