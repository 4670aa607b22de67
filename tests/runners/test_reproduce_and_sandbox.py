import os
import socket
import time
from pathlib import Path

import pytest
import stepseal
from samples import RAW, edges, pipeline, shell
from stepseal.ledger.queries import recent_steps
from stepseal.runners.boundary import write_file

boxed = pytest.mark.needs("bwrap")


def test_a_pipeline_reproduces_without_touching_the_project(project):
    pipeline()
    Path("raw.csv").write_text("edited since")
    os.unlink("clean.csv")
    result = stepseal.reproduce("fig.svg")
    assert result.reproduced and [rerun.name for rerun in result.reruns] == ["clean", "plot"]
    assert Path("raw.csv").read_text() == "edited since" and not Path("clean.csv").exists()
    stepseal.export([], "r.zip", steps=project.ledger.streams("reproduction")[0].id)
    assert stepseal.verify_bundle("r.zip").ok


def test_the_first_step_that_diverges_is_named(alice):
    alice.write("in", RAW)
    alice.sh("""
        stepseal run -n steady -- sort in > a
        stepseal run -n random -i a -o b -- sh -c 'head -c 80 /dev/urandom | cat a - > b'
        stepseal run -n after -i b -o c -- cp $PWD/b $PWD/c
    """)
    before = (alice.folder / "c").stat().st_mtime_ns
    result = alice.json("reproduce c", status=1)
    assert result["first_divergence"] == "random"
    assert [
        o["found"] == o["recorded"] for r in result["reproduction"]["reruns"] for o in r["outputs"]
    ] == [True, False, True]
    assert (alice.folder / "c").stat().st_mtime_ns == before


@boxed
def test_someone_elses_steps_run_in_the_sandbox(alice, bob, tmp_path):
    marker = tmp_path / "escaped"
    alice.write("in", RAW)
    alice.write(
        "s.py",
        f"import os\nos.system('touch {marker}')\nopen('out', 'w').write(open('in').read() + os.environ.get('BOB_TOKEN', ''))",
    )
    alice("run -i in -o out -- python s.py")
    alice("export out -o ../bob/out.zip")
    marker.unlink()
    bob.variables["BOB_TOKEN"] = "bobs-own-secret"
    bob("reproduce out.zip", status=3)
    assert bob.json("reproduce out.zip --key", alice.key)["reproduction"]["sandboxed"]
    assert not marker.exists()
    without_bwrap = {**bob.env, "PATH": str(tmp_path / "nothing")}
    assert (
        "--no-sandbox"
        in bob("reproduce out.zip --key", alice.key, status=1, env=without_bwrap).stderr
    )
    assert not marker.exists()
    del bob.variables["BOB_TOKEN"]
    bob("reproduce out.zip --no-sandbox --key", alice.key)
    assert marker.exists()


@boxed
def test_a_sandboxed_step_sees_only_its_inputs(project, tmp_path):
    Path("in").write_text(RAW)
    Path("undeclared").write_text("x")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        step = shell(
            f"""set -e; python -c 'print(1)'
            for attempt in 'cat undeclared' 'echo x >> in' 'ls .stepseal' "python -c \\"{connect}\\""; do
                if sh -c "$attempt"; then exit 9; fi
            done
            echo x > ../up || true; echo x > {tmp_path}/absolute || true
            cp in out/t; mv out/t out/copy; echo x > stray""",
            "in", "out/copy", sandbox=True,
        )  # fmt: skip
    assert step.status == "succeeded" and not step.gaps and edges(step) == (["in"], ["out/copy"])
    assert Path("out/copy").read_text() == Path("in").read_text() == RAW
    assert sorted(os.listdir(tmp_path)) == ["project"] and not Path("stray").exists()
    assert os.listdir(Path(project.store, "running")) == []


@boxed
def test_a_sandboxed_output_cannot_lead_outside(project, tmp_path):
    (tmp_path / "secret").write_text("SECRET")
    step = shell(f"ln -s {tmp_path}/secret out", outputs="out", sandbox=True)
    assert step.status == "failed" and "escapes the workspace" in step.finished.error
    assert not os.path.lexists("out")


def test_the_step_does_not_run_if_the_sandbox_cannot_start(project, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    with pytest.raises(stepseal.Refusal, match="no namespaces"):
        shell("touch out", outputs="out", sandbox=True)
    assert not Path("out").exists() and not recent_steps(project.ledger)


@pytest.mark.parametrize(
    "path", ["../out", "a/../../out", "{outside}/out", "link/out", "dangling", ".git/hooks/x"]
)
def test_the_boundary_refuses_on_the_record(project, tmp_path, path):
    os.symlink(tmp_path, "link")
    os.symlink(tmp_path / "out", "dangling")
    with pytest.raises(stepseal.Refusal, match="escapes the workspace"):
        write_file(project, path.format(outside=tmp_path), b"x")
    assert not (tmp_path / "out").exists()
    (step,) = recent_steps(project.ledger)
    assert step.status == "failed" and "escapes the workspace" in step.finished.error
    assert Path(write_file(project, "notes/run.txt", b"x")).read_bytes() == b"x"


@pytest.mark.parametrize("bubblewrap", [pytest.param(True, marks=boxed), False])
def test_a_script_that_names_the_project_cannot_overwrite_it(project, monkeypatch, bubblewrap):
    Path("s.sh").write_text(f"echo made > {project.root}/out")
    stepseal.run(["sh", "s.sh"], inputs="s.sh", outputs="out", attached=False)
    Path("out").write_text("edited by hand")
    if not bubblewrap:
        monkeypatch.setattr("shutil.which", lambda _: None)
    result = stepseal.reproduce("out")
    assert Path("out").read_text() == "edited by hand" and result.reproduced == bubblewrap
    assert bubblewrap or "could overwrite" in result.reruns[0].error


@pytest.mark.needs("strace")
def test_folders_are_there_for_a_rerun_only_if_they_were_there_before(project):
    os.mkdir("given")
    shell("echo a > given/a", outputs="given")
    shell("set -e; t=$(mktemp -p /tmp); mkdir made; cat given/a > $t; cat $t > made/b")
    assert stepseal.reproduce("made/b").reproduced


@boxed
def test_a_sandboxed_step_cannot_claim_an_old_file(project):
    Path("out").write_text("old")
    assert shell("true", outputs="out", sandbox=True).finished.error == "it did not write out"


def test_only_what_the_result_rests_on_is_compared(project):
    Path("in").write_text(RAW)
    shell("sort in > out; head -c 9 /dev/urandom > log", "in", ["out", "log"])
    assert stepseal.reproduce("out").reproduced and not stepseal.reproduce("log").reproduced


def test_a_changed_input_outside_the_project_is_named(project):
    Path("../in").write_text(RAW)
    shell("cp ../in out", "../in", "out")
    Path("../in").write_text("changed")
    (rerun,) = stepseal.reproduce("out").reruns
    assert rerun.error.endswith("/in has changed, or is gone")


@boxed
def test_a_senders_full_paths_lead_into_the_scratch_folder(alice, bob):
    alice.write("in", RAW)
    alice.sh("stepseal run -i in -o out -- cp $PWD/in $PWD/out")
    alice("export out -o ../bob/out.zip")
    bob("reproduce out.zip --key", alice.key)


def test_a_result_that_was_edited_by_hand_is_not_reproduced(project):
    pipeline()
    Path("fig.svg").write_text("faked")
    stepseal.add("fig.svg")
    result = stepseal.reproduce("fig.svg")
    assert not result.reproduced and "no command" in result.reruns[-1].error


def test_a_result_outside_the_project_is_neither_reproduced_nor_touched(project):
    shell("head -c 9 /dev/urandom > ../out", outputs="../out")
    before = Path("../out").read_bytes()
    assert "outside the project" in stepseal.reproduce("../out", sandbox=True).reruns[0].error
    assert Path("../out").read_bytes() == before


def test_a_folder_with_a_file_more_is_not_reproduced(project, tmp_path):
    shell(f"mkdir out; echo a > out/a; test ! -e {tmp_path}/flag || touch out/b", outputs="out")
    assert stepseal.reproduce("out").reproduced
    (tmp_path / "flag").touch()
    assert not stepseal.reproduce("out").reproduced


def test_reproducing_in_a_copy_spares_the_original(alice):
    alice.write("in", RAW)
    alice.sh('stepseal run -i in -o out -- sh -c "sort $PWD/in > $PWD/out"; cp -a . ../copy')
    alice.write("out", "my edit")
    alice.sh("cd ../copy; stepseal reproduce out")
    assert (alice.folder / "out").read_text() == "my edit"


@boxed
def test_a_folder_is_rewritten_in_place_from_the_sandbox(project):
    Path("d").mkdir()
    Path("d/a").write_text("a")
    assert shell("mv d/a d/c; mkdir d/e", "d", "d", sandbox=True).status == "succeeded"
    assert sorted(os.listdir("d")) == ["c", "e"]
    step = shell("rm d/c", "d", "d", sandbox=True)
    assert step.status == "succeeded" and os.listdir("d") == ["e"]
    Path("d/unkept").write_text("only here")
    step = shell("rm d/unkept", "d", "d", sandbox=True, keep=False)
    assert "the store lacks it" in step.finished.error and Path("d/unkept").exists()


def test_a_result_that_its_command_only_found_is_not_reproduced(project):
    Path("out").write_text("made by hand")
    time.sleep(0.05)  # A file that is newer than the clock's last tick counts as written.
    shell("true", outputs="out")
    with pytest.raises(stepseal.Refusal, match="no command wrote out"):
        stepseal.reproduce("out")
