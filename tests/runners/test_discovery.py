"""With nothing declared: the right edges and no others, on real programs."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import stepseal
from forging import members_of
from people import STEPSEAL
from samples import RAW, edges, shell
from stepseal.ledger.queries import packages
from stepseal.runners.local import default_name

traced = pytest.mark.needs("strace")


def run(*argv, **options):
    step = stepseal.run(argv, attached=False, **options)
    assert step.status == "succeeded", step.finished
    return step


def write(**files):
    for name, text in files.items():
        Path(".".join(name.rsplit("_", 1))).write_text(text)


@traced
def test_pandas_with_parquet(project):
    write(
        raw_csv="a,b\n1,2\n",
        helper_py="SCALE = 2\n",
        one_py="import pandas, helper\n(pandas.read_csv('raw.csv') * helper.SCALE).to_parquet('t.parquet')",
        two_py="import pandas, helper\npandas.read_parquet('t.parquet').to_csv('out.csv')",
    )
    assert edges(run("python", "one.py")) == (["one.py", "helper.py", "raw.csv"], ["t.parquet"])
    assert list(Path("__pycache__").glob("helper.*.pyc"))
    step = run("python", "two.py")
    assert edges(step) == (["two.py", "helper.py", "t.parquet"], ["out.csv"])
    assert {item.known_by for item in step.inputs + step.outputs} == {"traced"} and not step.gaps
    measured = packages(step, project.ledger)
    assert measured["python"] == sys.version.split()[0]
    assert measured["python:pytest"] == pytest.__version__


@pytest.mark.needs("strace", "Rscript")
def test_r(project):
    write(raw_csv="a,b\n1,2\n", fit_R="d <- read.csv('raw.csv'); saveRDS(d, 'fit.rds')")
    step = run("Rscript", "fit.R")
    assert edges(step) == (["fit.R", "raw.csv"], ["fit.rds"]) and not step.gaps
    measured = packages(step, project.ledger)
    assert measured["r"] == measured["r:stats"] and measured["r"][0].isdigit()


@traced
def test_a_shell_pipe_with_temporary_names_and_folders(project):
    write(a_txt=RAW, b_txt=RAW + "b", unread_txt="")
    step = shell("""
        cat a.txt | sort - b.txt | tee scratch | uniq > out.tmp; cat scratch >/dev/null; rm scratch
        mv out.tmp out.txt; mkdir -p t/deep; cd t; cp ../out.txt deep/copy; cd ..; mv t final
    """)
    assert edges(step) == (["a.txt", "b.txt"], ["final/deep/copy", "out.txt"])
    assert not step.gaps and not step.finished.changed


@pytest.mark.needs("strace", "make", "gcc")
def test_parallel_make_and_a_compiler(project):
    write(
        Makefile="app: main.o util.o\n\tgcc -o app main.o util.o\n%.o: %.c\n\tgcc -c $<\n",
        main_c='#include <stdio.h>\n#include "util.h"\nint main(void) { return util(); }\n',
        util_c="int util(void) { return 0; }\n",
        util_h="int util(void);\n",
        unused_h="",
    )
    step = run("make", "-j4")
    assert edges(step) == (["Makefile", "main.c", "util.c", "util.h"], ["app", "main.o", "util.o"])
    assert not step.gaps
    assert edges(run("./app")) == (["app"], [])


@traced
def test_the_interpreter_that_really_ran_is_measured_and_measured_again_when_it_changes(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    step = shell('env/bin/python -c \'open("out", "w")\'')
    assert edges(step) == ([], ["out"])
    assert [(e.kind, e.confidence) for e in step.finished.environments] == [
        ("program", "measured"),
        ("python", "measured"),
    ]
    assert [name for name in packages(step, project.ledger) if name.startswith("python:")] == []
    info = next(Path("env/lib").glob("*/site-packages")) / "tiny-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: tiny\nVersion: 1.2\n")
    assert packages(run("env/bin/python", "-V"), project.ledger)["python:tiny"] == "1.2"


def test_an_interpreter_that_does_not_answer_is_assumed(project):
    Path("python3").write_text("#!/bin/sh\nexit 0\n")
    os.chmod("python3", 0o755)
    (environment,) = run("./python3").finished.environments
    assert (environment.confidence, environment.version) == ("assumed", None)


@traced
def test_a_file_outside_the_project_goes_by_digest_only(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    (tmp_path / "home/private.csv").write_text("PRIVATE-ROWS")
    step = shell("wc -c < ~/private.csv > n")
    assert edges(step) == (["~/private.csv"], ["n"])
    assert project.ledger.read(step.inputs[0].digest) is None
    assert [each.reason for each in stepseal.export("n", "n.zip").omitted] == ["outside"]
    assert b"PRIVATE-ROWS" not in Path("n.zip").read_bytes()
    shell("wc -c < ~/private.csv > n", tmp_path / "home/private.csv")
    stepseal.export("n", "n.zip")
    assert b"PRIVATE-ROWS" in members_of("n.zip").values()


@traced
def test_ignored_files_are_left_out_but_never_silently(project):
    Path(".stepsealignore").write_bytes(b"\xef\xbb\xbf*.log\r\ncache/\r\n")
    Path("cache").mkdir()
    Path("cache/c").write_text("c")
    step = shell("cat cache/c > out; echo x > run.log")
    assert edges(step) == ([], ["out"])
    assert step.gaps == ["1 files that it read are ignored on purpose"]


@traced
def test_an_input_that_was_changed_before_it_was_hashed_is_unknown(project):
    write(state_txt="1", history_txt="old")
    step = shell(
        "cat state.txt > out; echo 2 > state.txt; echo new >> history.txt; echo x >> new.txt"
    )
    assert [(i.path, i.digest) for i in step.inputs] == [("state.txt", None)]
    assert [output.path for output in step.outputs if output.uncertain] == ["history.txt"]
    assert edges(step)[1] == ["history.txt", "new.txt", "out", "state.txt"]
    assert step.finished.changed == ["state.txt"] and len(step.gaps) == 1


@traced
def test_an_argument_is_an_input_unless_it_was_only_written(project):
    write(a_txt=RAW, b_txt="old", c_txt=RAW + "c")
    assert edges(run("cp", "a.txt", "b.txt")) == (["a.txt"], ["b.txt"])
    consumed = run("gzip", "c.txt")
    assert edges(consumed) == (["c.txt"], ["c.txt.gz"]) and not consumed.finished.changed


@traced
def test_work_through_a_daemon_is_incomplete(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = (
            f"import socket; socket.create_connection({server.getsockname()}); open('out', 'w')"
        )
        step = run("python", "-c", script)
    assert step.gaps == ["it talked to a daemon or over the network"]
    assert stepseal.status()[0].state == "unknown"


@traced
def test_a_step_that_is_traced_already_is_incomplete(alice):
    alice.sh(
        f'strace -fqq -o /dev/null -e trace=none {STEPSEAL} run -- python -c \'open("out", "w")\''
    )
    step = alice.json("show")
    assert "it was being traced already" in step["gaps"] and step["outputs"][0]["path"] == "out"


@traced
def test_run_returns_while_background_children_go_on_working(alice):
    child = "until [ -e go ]; do sleep 0.05; done; echo late; cat go > done.tmp; mv done.tmp done"
    step = alice.start("run -- sh -c", f"({child}) & echo early", stdout=subprocess.PIPE, text=True)
    assert step.wait(60) == 0
    alice.write("go", "went")
    assert step.stdout.read() == "early\nlate\n"
    assert (alice.folder / "done").read_text() == "went"


@pytest.fixture
def no_strace(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name in ("sh", "cat", "sleep"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{folder}")


def test_without_strace_pythons_files_are_found_and_other_steps_are_named(project, no_strace):
    write(
        raw_csv=RAW,
        child_py="open('by-child', 'w').write(open('mid.csv').read())",
        one_py="import os, subprocess, sys\nopen('t', 'w').write(open('raw.csv').read())\n"
        "os.rename('t', 'mid.csv')\nsubprocess.run([sys.executable, 'child.py'])",
    )
    step = run("python", "one.py")
    assert edges(step) == (["one.py", "child.py", "raw.csv"], ["by-child", "mid.csv"])
    assert step.finished.inputs_known == "hooked"
    blind = run("sh", "-c", "cat mid.csv > final", name="blind")
    assert edges(blind) == ([], ["final"]) and blind.outputs[0].known_by == "inferred"
    stepseal.export("final", "final.zip")
    assert [(s.name, s.gaps) for s in stepseal.verify_bundle("final.zip").incomplete] == [
        ("blind", ["what it read was not observed"])
    ]
    assert {a.path: a.state for a in stepseal.status()} == {
        "by-child": "fresh",
        "mid.csv": "fresh",
        "final": "unknown",
    }


def test_the_users_own_sitecustomize_still_runs(project, no_strace, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.CUSTOM = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    run("python", "-c", "CUSTOM")


def test_a_file_that_either_of_two_steps_may_have_written_is_unknown(project, no_strace, alice):
    other = subprocess.Popen(
        [STEPSEAL, "run", "--", "sh", "-c", "until [ -e mine ]; do sleep 0.05; done"],
        stdin=subprocess.DEVNULL,
    )
    while not project.ledger.streams("step"):
        time.sleep(0.02)
    step = run("sh", "-c", "echo x > mine")
    assert other.wait(60) == 0
    assert step.outputs[0].uncertain and stepseal.status("mine")[0].state == "unknown"


def states():
    return {artifact.path: artifact.state for artifact in stepseal.status()}


@traced
@pytest.mark.parametrize(
    "script",
    [
        "sort -o out in.txt",
        "cat in.txt > out; echo ran >> run.log",
        "ln -f in.txt hard; cat hard > out",
        # As HDF5 does: a look at the old file, and then a new one.
        "python -c \"import os; os.path.exists('out') and open('out', 'r+'); open('out', 'w+').write(open('in.txt').read())\"",
        "python -c \"import sqlite3; sqlite3.connect('out').executescript(f'create table if not exists t (a); insert into t values ({len(open(\\\"in.txt\\\").read())})')\"",
    ],
)
def test_a_second_run_raises_no_false_alarm(project, script):
    write(in_txt=RAW)
    for _ in range(2):
        step = shell(script)
        assert (step.status, step.finished.changed, step.gaps) == ("succeeded", [], [])
    assert states()["out"] == "fresh"
    write(in_txt="edited")
    assert states()["out"] == "stale"


@pytest.mark.needs("strace", "make")
def test_what_an_incremental_make_leaves_alone_is_fresh(project):
    write(a_in="a", b_in="b", Makefile="both: a.o b.o\n\tcat $^ > $@\n%.o: %.in\n\tcp $< $@\n")
    run("make")
    time.sleep(0.02)
    write(a_in="edited")
    assert set(states().values()) == {"stale"}
    assert edges(run("make"))[1] == ["a.o", "both"]
    assert set(states().values()) == {"fresh"}


@traced
def test_consumed_inputs_moved_folders_and_links(project):
    write(a_txt=RAW)
    os.mkdir("before")
    run("gzip", "a.txt")
    assert edges(shell("echo x > before/f; mv before after"))[1] == ["after/f"]
    assert states()["a.txt.gz"] == "fresh"
    os.symlink("after/f", "latest")
    assert shell("cat latest > out").inputs[0].producers


@traced
def test_a_pipe_that_fed_the_step_is_a_gap_and_an_idle_one_is_not(alice):
    alice.sh(f"seq 3 | {STEPSEAL} run -n fed -- sh -c 'tac > a'; {STEPSEAL} run -n idle -- touch b")
    assert alice.json("show fed")["gaps"] == ["it may have read from a pipe"]
    assert alice.json("show idle")["gaps"] == []


def test_without_strace_a_compiled_reader_is_a_gap(project, no_strace):
    step = run("python", "-c", "import pyarrow.parquet; open('out', 'w')")
    assert "it loaded pyarrow.parquet, whose files were not observed" in step.gaps
    assert states() == {"out": "unknown"}


def test_a_script_without_a_first_line_and_a_plain_locale(alice):
    alice.write("s", 'echo "${LC_CTYPE-unset}"').chmod(0o755)
    assert alice.sh(f"env -u LANG -u LC_ALL -u LC_CTYPE {STEPSEAL} run -- ./s").stdout == "unset\n"


def state(path):
    (found,) = stepseal.status(path)
    return found.state


def add_data(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


GATHER = "from pathlib import Path as P; P('all').write_text(''.join(p.read_text() for p in {}))"


@traced
@pytest.mark.parametrize(
    ("argv", "options"),
    [
        (["sh", "-c", "cat data/*.csv > all"], {}),
        (["python", "-c", GATHER.format("P('data').glob('*.csv')")], {}),
        (["python", "-c", GATHER.format("P('data').glob('*.csv')")], {"trace": False}),
    ],
)
def test_a_new_file_that_a_glob_would_find_makes_the_result_stale(project, argv, options):
    add_data("data/a.csv", "data/b.csv", "data/notes.md")
    run(*argv, **options)
    add_data("data/more.md", "data/.b.csv", "data/old/c.csv", "c.csv")
    assert state("all") == "fresh"
    add_data("data/c.csv")
    (found,) = stepseal.status("all")
    assert found.state == "stale" and found.reasons[0].startswith("data/c.csv is new")
    run(*argv, **options)
    assert state("all") == "fresh"


@traced
def test_a_new_file_in_a_new_subfolder_counts_after_a_walk_and_can_be_waived(alice):
    for name in ("data/2025/a.csv", "data/2026/a.csv"):
        alice.write(name, name)
    alice("run -- python -c", GATHER.format("P('data').rglob('*.csv')"))
    alice.write("data/2027/a.csv", "")
    assert "data/2027/a.csv is new" in alice("status", status=1).stdout
    alice("waive all -i data/2027/a.csv --reason Empty")
    alice("status")
    alice("export all -o all.zip")
    assert alice.json("verify all.zip")["waivers"][0]["changes"][0]["old"] is None


@pytest.mark.needs("strace", "make")
@pytest.mark.parametrize(
    "script",
    [
        "python read.py",
        "python -c \"import json; open('all', 'w').write(open('a.csv').read())\"",
        "python code/read.py",
        "make",
        "ls data; cat data/a.csv > all",
        "rm -f *.tmp; cat made/a.csv > all",
    ],
)
def test_a_listing_that_chose_no_files_raises_no_false_alarm(project, script):
    add_data("a.csv", "code/a.csv", "data/a.csv", "data/b.csv", "made/a.csv")
    code = "import json; open('all', 'w').write(open('{}').read())"
    write(read_py=code.format("a.csv"))
    Path("code/read.py").write_text(code.format("code/a.csv"))
    Path("Makefile").write_text("all: made/a.csv\n\tcat $< > $@\n")
    assert shell(script).status == "succeeded"
    add_data("c.csv", "c.py", "code/c.csv", "data/c.csv", "made/c.csv")
    assert state("all") == "fresh"


@traced
def test_making_a_script_executable_leaves_its_version_known(project):
    write(tool_sh="#!/bin/sh\necho made > out\n")
    step = shell("chmod +x tool.sh && ./tool.sh")
    assert edges(step) == (["tool.sh"], ["out"]) and not step.gaps


@traced
def test_work_in_a_linked_folder_keeps_the_projects_names(project, tmp_path):
    (tmp_path / "disk").mkdir()
    os.symlink(tmp_path / "disk", "data")
    add_data("data/in")
    step = shell("cd data && cp in tmp && mv tmp out")
    assert edges(step) == (["data/in"], ["data/out"])


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (["sh", "-c", "sort raw > sorted"], "sort"),
        (["bash", "-ec", "set -u; cd code && SEED=1 python fit.py | tee log"], "fit.py"),
        (["sh", "-c", "for x in a b; do echo $x; done"], "sh"),
        (["python3", "-m", "pytest"], "pytest"),
        (["python"], "python"),
    ],
)
def test_a_step_is_named_after_what_it_runs(argv, name):
    assert default_name(argv) == name


@traced
def test_a_data_set_in_a_cache_is_an_input(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    add_data("../.cache/sets/a.csv", "../.cache/fonts.json", ".cache/b.npz", ".cache/lock")
    step = shell("cat ~/.cache/*/* ~/.cache/*.json .cache/* > all")
    assert edges(step) == ([".cache/b.npz", "~/.cache/sets/a.csv"], ["all"])


@traced
def test_a_step_that_calls_its_own_worker_before_it_is_up_is_complete(project):
    write(
        own_py="import socket\nserver = socket.socket(); server.bind(('127.0.0.1', 0))\n"
        "early = socket.socket(); early.setblocking(False); early.connect_ex(server.getsockname())\n"
        "server.listen()"
    )
    assert not run("python", "own.py").gaps
    with socket.create_server(("127.0.0.1", 0)) as other:
        also = f"\nsocket.create_connection({other.getsockname()})"
        write(both_py=Path("own.py").read_text() + also)
        assert run("python", "both.py").gaps == ["it talked to a daemon or over the network"]


@traced
@pytest.mark.parametrize(
    ("pattern", "new"), [("d/*/x.csv", "d/3/x.csv"), ("e/*", "e/c.json"), ("e/*.csv", "e/c.csv")]
)
def test_other_globs_and_what_is_no_news_to_them(project, pattern, new):
    add_data("d/1/x.csv", "d/2/x.csv", "e/a.csv", "e/b.tsv")
    Path(".stepsealignore").write_text("tmp*\n")
    shell(f"cat {pattern} > all")
    shell("sort all > e/sorted.csv")
    add_data("e/tmp.csv", "d/1/tmp.csv")
    assert state("e/sorted.csv") == "fresh"
    add_data(new)
    assert state("e/sorted.csv") == "stale"


@pytest.mark.needs("bwrap")
def test_an_inherited_descriptor_is_an_input_and_stays_out_of_the_sandbox(alice):
    alice.write("in", RAW)
    alice.sh("stepseal run -- sh -c 'cat <&3 > out' 3<in")
    assert [item["path"] for item in alice.json("show out")["inputs"]] == ["in"]
    alice.sh("stepseal run --sandbox -o boxed -- sh -c 'cat <&3 > boxed' 3<in", status=2)
