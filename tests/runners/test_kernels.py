import json
import sys
import venv
from contextlib import suppress
from pathlib import Path

import pytest
import stepseal
from forging import Forgery
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stepseal.runners.kernels import execution
from stepseal.runners.kernels.kernel import Kernel, list_kernels
from stepseal.runners.kernels.snapshots import capture_environment, packages_of, register_generation
from stepseal.runners.kernels.sources import read_cells


def paths(artifacts):
    return [each.path for each in artifacts]


def test_state_survives_errors_and_interrupts_but_not_the_kernel(project):
    with Kernel.start(project) as kernel:
        kernel.run("import os, time; x = 41").check()
        with pytest.raises(stepseal.Refusal, match="ValueError: bad input frame"):
            kernel.run("raise ValueError('bad input frame')").check()
        assert kernel.run("time.sleep(200)", interrupt_after=0.1).status == "interrupted"
        assert kernel.run("time.sleep(200)", timeout=0.1).status == "timed_out"
        assert kernel.run("1", outputs=["absent.txt"]).step.finished.missing == ["absent.txt"]
        with pytest.raises(stepseal.BadInput, match="seconds above 0"):
            kernel.run("1", timeout=float("nan"))
        with pytest.raises(stepseal.BadInput, match="not Unicode"):
            kernel.run("'\ud800'")
        assert kernel.run("print(x + 1)").stdout == "42\n"
        assert kernel.run("os._exit(3)").status == "killed"
        with pytest.raises(stepseal.Refusal, match="has ended"):
            kernel.run("x")
    assert list_kernels(project) == []
    assert stepseal.audit(project=project).ok


def test_a_cell_that_ignores_its_timeout_is_killed(project, monkeypatch):
    monkeypatch.setattr(execution, "_AGAIN_AFTER_SECONDS", 0.1)
    monkeypatch.setattr(execution, "_KILL_AFTER_SECONDS", 0.2)
    deaf = "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(200)"
    with Kernel.start(project) as kernel:
        assert kernel.run(deaf, timeout=1).status == "timed_out"


@pytest.mark.parametrize(
    ("trace", "basis"),
    [pytest.param(True, "traced", marks=pytest.mark.needs("strace")), (False, "hooked")],
)
def test_each_cell_has_its_own_files(project, trace, basis):
    Path("sub").mkdir()
    Path("sub/raw.csv").write_text("1\n")
    with Kernel.start(project, trace=trace) as kernel:
        first = kernel.run("import os; os.chdir('sub'); text = open('raw.csv').read()").step
        second = kernel.run(
            "open('a', 'w').write(text); os.rename('a', 'b'); f = open('c', 'w')"
        ).step
        third = kernel.run("f.write(text); f.close()").step
    assert (paths(first.inputs), first.outputs) == (["sub/raw.csv"], [])
    assert (second.inputs, paths(second.outputs)) == ([], ["sub/b", "sub/c"])
    assert (second.started.cwd, second.finished.inputs_known) == ("sub", basis)
    assert paths(third.outputs) == ["sub/c"]


@pytest.mark.needs("Rscript")
def test_r_without_strace_is_marked_unobserved_and_can_be_interrupted(project):
    with Kernel.start(project, "r", trace=False) as kernel:
        kernel.run("x <- 41")
        assert kernel.run("Sys.sleep(200)", interrupt_after=0.5).status == "interrupted"
        cell = kernel.run("writeLines('a', 'out.txt'); x + 1")
    assert cell.stdout == "[1] 42\n"
    assert cell.step.finished.inputs_known == "unobserved"
    assert [(each.path, each.known_by) for each in cell.step.outputs] == [("out.txt", "inferred")]


def test_a_kernel_that_cannot_start_says_why(project, tmp_path):
    venv.create(tmp_path / "empty", symlinks=True)
    with pytest.raises(stepseal.Refusal, match=r"Is ipykernel installed.*No module named"):
        Kernel.start(project, interpreter=tmp_path / "empty/bin/python")
    with pytest.raises(stepseal.Refusal, match="is not installed"):
        Kernel.start(project, "r", interpreter="/absent/Rscript")
    assert list_kernels(project) == []


def test_only_an_interpreter_that_answers_is_verified(project):
    register_generation(project, "r", "/absent/Rscript")
    assumed = capture_environment(project, "python").body
    assert assumed.generation_confidence is None
    assert assumed.provenance.startswith("assumed")
    absent = capture_environment(project, "r").body
    assert absent.generation_confidence is None
    assert absent.packages_error == "/absent/Rscript does not exist"

    register_generation(project, "python", sys.executable, environment_name="lab")
    register_generation(project, "python", "/bin/true", branch="other")
    measured = capture_environment(project, "python")
    assert (measured.body.generation_confidence, measured.body.environment_name) == (
        "verified",
        "lab",
    )
    assert packages_of(project, measured)["pytest"] == pytest.__version__
    assert "did not answer" in capture_environment(project, branch="other").body.packages_error


def test_forged_snapshots_and_cut_cell_chains_fail_claims(project):
    with Kernel.start(project) as kernel:
        for code in ("x = 1", "x = 2", "x"):
            kernel.run(code)
    register_generation(project, "r", "/absent/Rscript")
    capture_environment(project, "r")
    stepseal.export([], "all.zip", steps=["r snapshot"], everything=True, project=project)

    def codes(kind, index, lie):
        forgery = Forgery("all.zip")
        lie(forgery.bodies(kind)[index], forgery)
        verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
        return {problem.code for problem in verdict.problems if problem.check[0] in "IC"}

    def claim_verified(body, forgery):
        honest = forgery.bodies("kernel.snapshot")[0]
        body.update({name: honest[name] for name in ("generation_confidence", "provenance")})

    def skip_a_cell(body, forgery):
        body["after"] = forgery.bodies("step.started")[1]["after"]

    assert codes("kernel.cell", 0, lambda *_: None) == set()
    assert "false-snapshot" in codes("kernel.snapshot", 1, claim_verified)
    assert "false-snapshot" in codes(
        "kernel.registered", 0, lambda b, _: b.update(interpreter="/x")
    )
    assert "broken-cell-chain" in codes("step.started", 2, lambda b, _: b.pop("after"))
    assert "broken-cell-chain" in codes("step.started", 2, skip_a_cell)
    assert "broken-cell-chain" in codes("step.started", 0, lambda b, _: b.pop("uses"))
    assert "kernel-malformed" in codes("step.started", 0, lambda b, _: b.update(kind="source"))
    assert "false-snapshot" in codes("kernel.snapshot", 1, lambda b, _: b.pop("packages_error"))

    def name_an_environment(body, forgery):
        for each in (body, forgery.bodies("kernel.snapshot")[0]):
            each["environment_name"] = "locked"

    assert codes("kernel.registered", 0, name_an_environment) == {"broken-cell-chain"}


def test_a_script_is_split_alike_however_it_is_saved(tmp_path):
    (tmp_path / "a.py").write_bytes(b"\xef\xbb\xbfx = 1\r\n# %% [markdown]\r\n# hi\r\n#%% two\r\nx")
    assert read_cells(tmp_path / "a.py") == ("python", ["x = 1", "x"])
    (tmp_path / "a.ipynb").write_text("{")
    with pytest.raises(stepseal.BadInput, match=r"a\.ipynb is not valid JSON"):
        read_cells(tmp_path / "a.ipynb")


def test_a_notebook_gives_its_language_and_the_cells_that_jupyter_would_run(tmp_path):
    cells = [
        {"cell_type": "code", "source": ["x <- 1\n", "x"], "outputs": [float("nan")]},
        {"cell_type": "code", "source": "unlink('a')", "metadata": {"tags": ["skip-execution"]}},
    ]
    about = {"kernelspec": {"name": "ir"}, "language_info": {"name": "R"}}
    (tmp_path / "a.IPYNB").write_text(json.dumps({"cells": cells, "metadata": about}))
    assert read_cells(tmp_path / "a.IPYNB") == ("R", ["x <- 1\nx"])
    (tmp_path / "a.IPYNB").write_text('{"cells": [{"cell_type": "Code", "source": "x"}]}')
    with pytest.raises(stepseal.BadInput, match=r"'Code' - at `\$.cells\[0\].cell_type"):
        read_cells(tmp_path / "a.IPYNB")


def test_a_kernels_file_cannot_name_another_folder_to_delete(project, tmp_path):
    (tmp_path / "precious").mkdir()
    with Kernel.start(project, name="k", trace=False) as kernel:
        saved = Path(project.store, "kernels", "k.json")
        text = saved.read_text()
    saved.write_text(text.replace(kernel.state.private, str(tmp_path / "precious")))
    with pytest.raises(stepseal.BadInput, match="no kernel is called k"):
        Kernel.attach(project, "k").stop()
    assert list_kernels(project) == [] and (tmp_path / "precious").exists()


KEYS = st.sampled_from(["cells", "cell_type", "code", "source", "metadata", "kernelspec", "tags"])
NOTEBOOKS = st.recursive(
    st.none() | KEYS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8
).map(json.dumps)
SCRIPTS = st.lists(st.sampled_from(["# %%", "\r", "\n", "[md]"]) | st.text()).map("".join)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(NOTEBOOKS | SCRIPTS)
def test_any_text_gives_cells_or_is_refused(tmp_path, text):
    for name in ("a.ipynb", "a.R"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        with suppress(stepseal.BadInput):
            assert all(code.strip() for code in read_cells(tmp_path / name)[1])
