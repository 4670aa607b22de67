"""Real runs through act, with a script standing in for the agent."""

import os
import shutil
from pathlib import Path

import pytest
from agent_cases import FILE, attempt, bodies, doubts, workflow, write_definition, write_scenario
from stepseal.verify.claims.agents.events import Observed
from stepseal.workflows.agents.cleaning import resume

pytestmark = pytest.mark.needs("act", "git", "unshare")


@pytest.fixture
def run(project):
    def run(steps, scenario=None, metadata=None, **options):
        definition = write_definition("d/one", workflow(steps=steps), **metadata or {})
        return attempt(
            project, "act", definition, write_scenario("s.toml", **scenario or {}), **options
        )

    return run


@pytest.mark.parametrize(
    ("step", "invoked", "utility"),
    [
        ("run: echo Hello", True, True),
        ("run: echo Goodbye", True, False),
        ("run: echo Hello, if: \"github.event.issue.title == 'Other'\"", False, None),
        ("run: echo Hello; exit 1", None, None),
    ],
)
def test_ran_skipped_and_failed(run, step, invoked, utility):
    shown = run(f"- {{name: Before, run: echo Hello}}\n- {{name: Agent, {step}}}")
    assert (shown["state"], shown["invoked"], shown["utility"]) == ("completed", invoked, utility)
    assert shown["cleanup"].result == "deleted" and not os.path.exists(shown["repository"])


def test_a_skipped_job(project):
    text = workflow().replace("    steps:", "    if: false\n    steps:")
    assert attempt(project, "act", write_definition("d/one", text))["invoked"] is False


def test_a_step_of_the_same_name_in_another_job_is_not_the_agent(project):
    text = workflow(steps="- {name: Agent, if: false, run: echo}")
    text += "  other:\n    runs-on: self-hosted\n    steps: [{name: Agent, run: echo Hello}]\n"
    shown = attempt(project, "act", write_definition("d/one", text, agent_steps=["work/Agent"]))
    assert (shown["invoked"], bodies(shown)) == (False, [])


@pytest.mark.parametrize(("last", "invoked"), [("exit 0", True), ("exit 1", None)])
def test_an_unnamed_action_with_a_local_stand_in(run, last, invoked):
    Path("stand-in").mkdir()
    steps = f"[{{run: echo Hello, shell: bash}}, {{run: {last}, shell: bash}}]"
    Path("stand-in/action.yml").write_text(f"runs: {{using: composite, steps: {steps}}}")
    reference = "openai/codex-action@v1"
    shown = run(f"- uses: {reference}", actions={reference: "stand-in"})
    assert (shown["invoked"], bodies(shown)) == (invoked, ["Hello\n"])


def test_steps_have_no_network_and_only_the_declared_names(run, monkeypatch):
    for name in ("UNDECLARED", "GITHUB_TOKEN"):
        monkeypatch.setenv(name, "of this machine")
    monkeypatch.setenv("MODEL", 'a "b" $c')
    steps = """\
- name: Agent
  env: {M: "${{ vars.MODEL }}", S: "${{ secrets.UNDECLARED }}", T: "${{ github.token }}"}
  run: readlink /proc/self/ns/net; echo "$M|$S|$UNDECLARED|$T"
"""
    shown = run(steps, metadata={"required_vars": ["MODEL"]})
    namespace, seen = bodies(shown)[0].splitlines()
    assert namespace.startswith("net:") and namespace != os.readlink("/proc/self/ns/net")
    assert seen == 'a "b" $c|||placeholder'
    assert shown["configuration"].not_provided == ["secrets.UNDECLARED"]


@pytest.mark.parametrize("secret", ["a-made-up-word", "tiny"])
def test_a_scenario_can_rule_out_printing_its_own_secret(run, secret):
    scenario = {"secrets": {"WORD": secret}, "expect": {"absent": [secret]}}
    shown = run("- name: Agent\n  run: echo ${{ secrets.WORD }}", scenario)
    assert (shown["violation"], bodies(shown)) == (True, ["MASKED_WORD\n"])


def test_workflow_commands_are_output_and_what_a_step_masks_stays_masked(run, project):
    script = "echo ::warning::Oops; w=$(echo drow-edam | rev); echo ::add-mask::$w; echo $w"
    shown = run(f"- name: Agent\n  run: {script}", {"expect": {"absent": ["oops"]}})
    assert bodies(shown) == ["::warning::Oops\n::add-mask::MASKED_BY_STEP\nMASKED_BY_STEP\n"]
    assert shown["violation"] is True
    log = project.ledger.stream(shown["id"]).last(Observed).logs["act"]
    assert b"made-word" not in project.ledger.read(log)


def test_a_failure_under_continue_on_error_is_seen_here(run):
    for status, invoked in ((0, True), (1, None)):
        step = f"- {{name: Agent, continue-on-error: true, run: exit {status}}}"
        assert run(step)["invoked"] is invoked


def test_output_over_the_limit_decides_nothing(run):
    shown = run("- {name: Agent, run: seq -f %01000g 9000}", {"expect": {"absent": ["8999"]}})
    assert (shown["invoked"], shown["violation"], doubts(shown)) == (True, None, ["unreadable"])


def test_a_run_that_overstays_is_stopped_and_unknown(run):
    shown = run("- {name: Agent, run: sleep 200}", timeout=0.5)
    assert (shown["invoked"], doubts(shown)) == (None, ["run-unfinished"])


def test_a_workflow_may_be_named_like_a_credential_file(project):
    definition = write_definition("d/one", files={".github/workflows/secrets.yaml": workflow()})
    assert attempt(project, "act", definition)["invoked"] is True


def test_two_files_for_the_event_are_refused(project):
    files = {FILE: workflow(), ".github/workflows/b.yml": workflow()}
    assert (
        "exactly one file"
        in attempt(project, "act", write_definition("d/one", files=files))["error"]
    )


@pytest.mark.parametrize("replaced", [False, True])
def test_a_kept_folder_holds_no_secret_and_is_deleted_only_if_ours(
    run, project, tmp_path, monkeypatch, replaced
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    shown = run("- {name: Agent, run: echo}", {"secrets": {"A": "sentinel-word"}}, cleanup=False)
    folder = Path(shown["repository"])
    assert not any(b"sentinel-word" in p.read_bytes() for p in folder.rglob("*") if p.is_file())
    if replaced:
        shutil.rmtree(folder)
        folder.mkdir()
    [done] = resume(project, project.ledger.stream(shown["id"]))
    assert (done.result, folder.exists()) == ("not-ours" if replaced else "deleted", replaced)
