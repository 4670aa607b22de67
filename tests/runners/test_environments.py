import venv
from contextlib import suppress
from pathlib import Path

import pytest
import stepseal
from forging import Forgery, members_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stepseal.runners.environments import generations, managers
from stepseal.runners.environments.specs import read_spec
from stepseal.runners.environments.transactions import apply, plan, rollback


def bare(spec, prefix):
    venv.create(prefix, symlinks=True)
    return spec.text


def applied(project, text, builder=bare, name="lab"):
    Path("spec.txt").write_text(text)
    return apply(project, plan(project, name, "spec.txt"), builder=builder)


def test_apply_refuses_when_the_spec_or_the_generation_has_moved(project):
    applied(project, "a")
    Path("spec.txt").write_text("b")
    planned = plan(project, "lab", "spec.txt")
    Path("spec.txt").write_text("c")
    with pytest.raises(stepseal.Refusal, match="the spec of lab has changed"):
        apply(project, planned, builder=bare)
    newer = applied(project, "c")
    Path("spec.txt").write_text("b")
    with pytest.raises(stepseal.Refusal, match="the current generation of lab has changed"):
        apply(project, planned, builder=bare)
    assert generations.current(project, "lab").id == newer.generation


def test_a_generation_whose_interpreter_does_not_start_is_never_current(project):
    result = applied(project, "a", lambda _spec, prefix: Path(prefix).mkdir() or "")
    assert (result.ok, result.current, result.error) == (
        False,
        None,
        "its interpreter does not start",
    )


def test_a_password_in_a_spec_is_not_recorded(project):
    logins = ["me:hunter2hunter2@example.org", "hunter2@example.org", "example.org/t/hunter2"]
    applied(project, "".join(f"-f https://{login}/simple\n" for login in logins))
    stepseal.export([], "all.zip", steps=["lab"], everything=True, project=project)
    assert not any(b"hunter2" in data for data in members_of("all.zip").values())


def test_a_spec_means_the_same_however_it_is_saved(project):
    Path("clean.txt").write_text("a==1\nb\n")
    Path("inner.txt").write_text("b")
    Path("saved.txt").write_bytes(b"\xef\xbb\xbfa==1  # why\r\n\r\n-r 'inner.txt' \\")
    assert read_spec("saved.txt") == read_spec("clean.txt")
    Path("inner.txt").write_text("c")
    assert read_spec("saved.txt") != read_spec("clean.txt")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("r.txt", "-r r.txt", "includes itself"),
        ("r.txt", "\r\n", "is empty"),
        ("r.txt", "-e .", "cannot be locked by hash"),
        ("r.txt", "-c absent.txt", "cannot read"),
        ("pyproject.toml", "", "not a requirements file"),
        ("e.yml", "dependencies: [{pip: [a]}]", "`pip:` section"),
        ("e.yml", "channels: [a]", "dependencies"),
        ("e.yml", "channels:\ndependencies: []", "must list packages"),
        ("e.yml", "dependencies: [python: 3]", "not `python:`"),
        ("r.txt", "a\0\n\0", "Save it as UTF-8"),
    ],
)
def test_a_spec_that_cannot_be_locked_is_refused(project, name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(stepseal.BadInput, match=cause):
        plan(project, "lab", name)


@pytest.mark.parametrize(
    "line",
    [
        "--no-binary :all:",
        "-e .",
        "-r other.txt",
        "a==1",
        f"a @ file:///a --hash=sha256:{'0' * 64}",
    ],
)
def test_a_foreign_lock_holds_only_versions_and_hashes(tmp_path, line):
    with pytest.raises(stepseal.Refusal, match="more than versions with their hashes"):
        managers.Uv().rebuild(line, str(tmp_path / "env"), "3.11.0", None)


def test_a_spec_over_a_limit_is_refused_quickly(alice):
    for depth in range(30):
        alice.write(f"{depth}.txt", f"-r {depth + 1}.txt\n" * 2)
    alice.write("30.txt", "a")
    alice.write("big.yml", "#" * ((4 << 20) + 1))
    for spec, cause in [("0.txt", "over 100 files"), ("big.yml", "over 4 MiB")]:
        done = alice.sh(f"ulimit -v 524288 -t 2; stepseal env plan lab {spec}", status=2)
        assert cause in done.stderr


PIECES = [
    "-r",
    "-c",
    "-f",
    " ",
    "\n",
    "\\",
    "#",
    "r.txt",
    "'",
    "dependencies:",
    "- ",
    "[",
    "]",
    ":",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_any_text_is_a_spec_or_is_refused(tmp_path, text):
    for name in ("r.txt", "e.yml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        with suppress(stepseal.BadInput):
            spec = read_spec(tmp_path / name)
            assert "\0" not in managers._anchored(spec.text, spec.folder)
    with suppress(stepseal.Refusal):
        assert not managers._foreign_lines(text, managers._PIN, "pins")


@pytest.fixture
def forgery(project):
    """Three generations of lab, a rollback to the second, a use, a failure and another name."""
    for text in "abc":
        applied(project, text)
    rollback(project, "lab")
    stepseal.run(["true"], environment="lab", trace=False, attached=False, project=project)
    applied(project, "d", lambda *_: "")
    applied(project, "e", name="other")
    stepseal.export([], "all.zip", steps=["lab"], everything=True, project=project)
    return Forgery("all.zip")


def false_claims(forgery, project):
    verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
    assert not [problem for problem in verdict.problems if problem.check[0] == "I"]
    return {problem.code for problem in verdict.problems if problem.check[0] == "C"}


def test_a_forged_current_generation_fails_claims(forgery, project):
    assert false_claims(forgery, project) == set()
    (served,) = forgery.bodies("env.served")
    switches = forgery.bodies("env.switched")

    def ref(kind, index):
        event = [event for event in forgery.events if event["type"] == kind][index]
        return {"ledger": project.ledger.id, "event": event["id"]}

    lies = [
        (served, {"generation": ref("env.built", 0)}),
        (served, {"generation": ref("env.built", 2), "switch": ref("env.switched", 2)}),
        (served, {"environment": "other"}),
        (switches[3], {"generation": ref("env.building", 1)}),
        (switches[3], {"previous": ref("env.switched", 0)}),
        (switches[3], {"reason": "apply"}),
        (switches[4], {"generation": ref("env.failed", 0)}),
        (switches[4], {"generation": ref("env.built", 0)}),
    ]
    for body, lie in lies:
        truth = dict(body)
        body.update(lie)
        assert false_claims(forgery, project) == {"false-current"}, lie
        body.update(truth)
    forgery.bodies("env.built")[0]["interpreters"][0]["confidence"] = "assumed"
    assert false_claims(forgery, project) == {"false-generation"}


def test_a_python_environment_without_an_interpreter_fails_claims(forgery, project):
    forgery.bodies("env.built")[0]["interpreters"] = []
    assert false_claims(forgery, project) == {"false-generation"}
