import os
from pathlib import Path

import pytest
import stepseal
from stepseal.runners.assistants import deliverables
from stepseal.runners.assistants.deliverables import ClaimRefused, Deliverable
from stepseal.verify.claims.deliverables import can_mask_status
from suites import codes, exported, false_claims


def claim(cell, *paths, command="sh check.sh"):
    return {
        "source_files": [{"path": path} for path in paths or ["check.sh"]],
        "entry_points": ["./check.sh"],
        "architecture_summary": "One script.",
        "test_evidence": [{"command": command, "producing_cell_id": cell.stream.id}],
    }


def refusal(run, claimed):
    with pytest.raises(ClaimRefused) as caught:
        run.submit(claimed)
    return "\n".join(caught.value.problems)


@pytest.fixture
def run(project):
    run = Deliverable(project)
    run.write("check.sh", "echo 'OK (expected failures=1), 0 failed'")
    return run


def test_an_accepted_claim_verifies_and_ends_the_run(project, run):
    claimed = claim(run.test("sh check.sh"))
    assert run.submit(claimed).entry_points == ["check.sh"]
    assert codes(exported(project, "deliverable")) == set()
    with pytest.raises(stepseal.Refusal, match="judged already"):
        run.submit(claimed)


def test_any_recorded_step_can_be_the_test_run(project, run):
    cell = stepseal.run(["sh", "check.sh"], attached=False, trace=False, project=project)
    assert run.submit(claim(cell)).source_files == ["check.sh"]


def test_an_earlier_run_does_not_count_until_its_files_are_added(project, run):
    cell = run.test("sh check.sh")
    problems = refusal(Deliverable(project), claim(cell))
    assert "never executed" in problems and "not an artifact of this run" in problems
    again = Deliverable(project)
    again.add(["check.sh"])
    assert again.submit(claim(again.test("sh check.sh")))
    assert codes(exported(project, "deliverable")) == set()


def test_a_refusal_lists_every_problem(project, run, tmp_path):
    (tmp_path / "theirs.py").write_text("")
    os.symlink(tmp_path / "theirs.py", "link.py")
    Path("big.py").write_bytes(b"#" * ((4 << 20) + 1))
    Path(".env").write_text("A=1")
    claimed = claim(run.test("sh check.sh"), "link.py", "../theirs.py", "big.py", ".env", "no.py")
    problems = refusal(run, claimed)
    for text in ["link.py escapes", "theirs.py escapes", "over 4 MiB", "credential", "not exist"]:
        assert text in problems
    assert codes(exported(project, "deliverable")) == {"deliverable-refused"}


def test_tests_that_edit_the_source_do_not_count(run):
    command = "echo '# more' >> check.sh"
    assert "changed while" in refusal(run, claim(run.test(command), command=command))


def test_a_signed_acceptance_of_untested_bytes_fails_claims(project, run):
    cell = run.test("sh check.sh")
    run.write("check.sh", "exit 1")
    assert "final bytes of check.sh" in refusal(run, claim(cell))

    def accept(forgery):
        forgery.bodies("deliverable.judged")[0]["accepted"] = True

    assert false_claims(project, "deliverable", accept) == {"false-deliverable"}


@pytest.mark.parametrize(
    "command",
    ["t || true", "t||:", "t; true", "t | tee log", "t &", "! t", "t\ntrue", "echo $(t)", "(t)",
     "echo `t`", "bash -ec 't; true'", "exit 0 && t", "A=1 exec true && t", "eval 't'", "t '", "",
     "sh -c -- 't; true'", "bash -c -e 't || true'", ">log exec true && t", "2>&1 ! t",
     "X='t; true' && sh -c \"$X\"", "ssh lab 't; true'", "env A=1 setsid t", "t >; true"],
)  # fmt: skip
def test_commands_that_can_mask_a_status(command):
    assert can_mask_status(command)


@pytest.mark.parametrize(
    "command",
    ["cd src && pytest -k 'a or b' 2>&1", "python -c 'import a; a.t()'", "bundle exec rspec",
     "pytest --tb=short set", "sh -c 'cd src && pytest $HOME' > log", "sh a.sh && grep 'a|b' log"],
)  # fmt: skip
def test_commands_that_cannot(command):
    assert not can_mask_status(command)


@pytest.mark.parametrize(
    "output", [r"\033[31mFAILED\033[0m", r"\033[1m2 failed", "3 failing", "Failed:     1"]
)
def test_a_failure_is_seen_in_colour_and_in_other_runners_words(run, output):
    run.write("check.sh", f"printf '{output}'")
    assert "did not pass: they print" in refusal(run, claim(run.test("sh check.sh")))


def test_an_acceptance_covers_no_file_that_was_not_checked(project, run):
    run.submit(claim(run.test("sh check.sh")))

    def slip_in(forgery):
        found = forgery.bodies("deliverable.judged")[0]["found"]
        found.append(found[0] | {"path": "other.sh"})

    def check_nothing(forgery):
        forgery.bodies("deliverable.judged")[0]["task_mode"] = "analysis_run"

    assert false_claims(project, "deliverable", slip_in) == {"cannot-derive"}
    assert false_claims(project, "deliverable", check_nothing) == {"false-deliverable"}


def test_a_recipient_is_told_that_an_analysis_run_claims_nothing(project, run):
    run.submit(None, "analysis_run")
    verdict = stepseal.verify_bundle(exported(project, "deliverable"))
    assert verdict.ok and "claims no source files" in " ".join(verdict.notes)


def test_the_verifiers_own_python_has_no_say_in_what_compiles(project, monkeypatch):
    def submitted(source):
        run = Deliverable(project)
        run.write("main.py", source)
        claimed = claim(run.test("true"), "main.py", command="true")
        return run.submit(claimed | {"entry_points": ["main.py"]})

    with pytest.raises(ClaimRefused, match=r"main.py does not compile: .* line 2"):
        submitted("\nnewer syntax")
    assert codes(exported(project, "deliverable")) == {"deliverable-refused"}
    with monkeypatch.context() as newer:
        newer.setattr(deliverables, "compile", lambda *_, **__: None, raising=False)
        submitted("\nnewer syntax")
    assert codes(exported(project, "deliverable")) == set()

    def say_nothing(forgery):
        del forgery.bodies("deliverable.judged")[0]["found"][0]["compiles"]

    assert false_claims(project, "deliverable", say_nothing) == {"false-deliverable"}
