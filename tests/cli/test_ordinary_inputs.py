"""Things that people really do, and that break tools of this kind."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import unicodedata

import pytest
from containers import wait_for
from forging import members_of, write_zip
from people import STEPSEAL
from samples import RAW, stored_bytes


def codes(person, bundle, status):
    return {p["code"] for p in person.json(f"verify {bundle}", status=status)["problems"]}


@pytest.mark.parametrize("declared", ["-i in -o out", "-i in"])
def test_an_input_that_the_step_changes(alice, declared):
    alice.write("in", "a\n")
    before = alice.json("add in")["outputs"][0]["digest"]
    assert "in changed" in alice(f"run {declared} -- sh -c 'cp in out; echo b > in'").stderr
    step = alice.json("show")
    assert step["inputs"][0]["digest"] == before and step["changed"] == ["in"]
    alice("export out -o out.zip")
    assert codes(alice, "out.zip", 4) == {"input-changed"}


def test_a_declared_rewrite_in_place_is_two_versions(alice):
    alice("run -o f -- sh -c 'echo a > f'")
    alice("run -i f -o f -- sed -i s/a/b/ f")
    alice("export f -o f.zip")
    assert alice.json("verify f.zip")["steps"] == 2
    assert members_of(alice.folder / "f.zip")["files/f"] == b"b\n"
    alice("status")


@pytest.mark.parametrize("declared", [True, pytest.param(False, marks=pytest.mark.needs("strace"))])
def test_32_steps_start_at_once_in_a_new_project(alice, declared):
    options = "-o out{n}" if declared else ""
    line = f"run {options} -- sh -c 'echo {{n}} > out{{n}}'"
    steps = [alice.start(line.format(n=n), stderr=subprocess.PIPE, text=True) for n in range(32)]
    messages = "".join(step.communicate()[1] for step in steps)
    assert [step.returncode for step in steps] == [0] * 32, messages
    assert messages.count("Started a ledger") == 1
    log = alice.json("log")["steps"]
    assert sorted([o["path"] for o in step["outputs"]] for step in log) == sorted(
        [f"out{n}"] for n in range(32)
    )
    assert len({(step["signer"], step["ledger"]) for step in log}) == 1
    alice("audit")


@pytest.mark.needs("strace")
def test_where_file_locks_fail(alice, tmp_path):
    assert alice.key
    failing = f"strace -fqq -o /dev/null -e trace=flock -e inject=flock:error=ENOLCK -P $PWD/.stepseal/creating {STEPSEAL}"
    refused = alice.sh(f"{failing} run -- touch out", status=125).stderr
    assert "file locks do not work" in refused and "STEPSEAL_DIR" in refused
    assert os.listdir(alice.folder) == []
    alice.variables["STEPSEAL_DIR"] = str(tmp_path / "elsewhere")
    alice.sh(f"{failing} run -o out -- touch out; mkdir sub; cd sub; {STEPSEAL} why ../out")
    assert (tmp_path / "elsewhere/ledger.db").exists() and not (alice.folder / ".stepseal").exists()


def test_a_long_step_finishes_and_a_limit_is_only_on_request(alice):
    slow = alice.start("run -n slow -- sleep 12")
    alice("run -n limited --timeout 0.3 -- sh -c 'sleep 100 & sleep 100'", status=124)
    assert slow.wait() == 0
    assert {s["name"]: s["status"] for s in alice.json("log")["steps"]} == {
        "slow": "succeeded",
        "limited": "timed_out",
    }


def test_failed_interrupted_and_killed_steps_stay_on_record(alice):
    alice("run -o failed -- sh -c 'echo x > failed; exit 3'", status=3)
    for name, number in (("interrupted", signal.SIGINT), ("killed", signal.SIGKILL)):
        script = f"import signal, time; signal.signal(2, signal.SIG_DFL); print(1, file=open('{name}', 'w')); time.sleep(60)"
        step = alice.start(
            f"run -o {name} --", sys.executable, "-c", script, start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )  # fmt: skip
        wait_for((alice.folder / name).exists)
        os.killpg(step.pid, number)
        assert step.wait() == -number
    expected = ["failed", "interrupted", "killed"]
    assert [step["status"] for step in alice.json("log")["steps"]] == expected
    alice("run -- true")
    assert [step["status"] for step in alice.json("log")["steps"]] == [*expected, "succeeded"]
    for name in expected:
        alice(f"export {name} -o {name}.zip")
        assert codes(alice, f"{name}.zip", 4) == {"step-failed"}
    alice("audit")


def test_an_accepted_exit_code_is_success(alice):
    alice("run --accept-exit 1 -o d -- sh -c 'echo x > d; exit 1'", status=1)
    alice("export d -o d.zip")
    alice("verify d.zip")


def test_paths_and_programs_that_do_not_exist(alice):
    assert "nowhere.csv" in alice("run -i nowhere.csv -- touch ran", status=125).stderr
    assert not (alice.folder / "ran").exists()
    assert "model.pt" in alice("run -o model.pt -- true", status=125).stderr
    assert "no-such-program" in alice("run -- no-such-program", status=127).stderr
    assert [step["status"] for step in alice.json("log")["steps"]] == ["failed", "failed"]
    assert "nowhere.csv" in alice("add nowhere.csv", status=2).stderr
    assert "after `--`" in alice("run -i a python x.py", status=125).stderr


def test_output_bytes_are_kept_as_they_were(alice):
    done = alice(
        "run -n bytes -- sh -c", r"printf '\377\376'; printf '\303'; sleep 0.1; printf '\251'"
    )
    assert os.fsencode(done.stdout) == b"\xff\xfe\xc3\xa9"
    alice("export --step bytes -o b.zip")
    assert b"\xff\xfe\xc3\xa9" in members_of(alice.folder / "b.zip").values()


def test_the_command_keeps_its_stdin_terminal_and_broken_pipes(alice):
    assert alice("run -- cat", input="typed").stdout == "typed"
    assert alice.sh(f"{STEPSEAL} run -- yes | head -1").stdout == "y\n"
    assert alice.sh(f"{STEPSEAL} run -- cat <(echo inherited)").stdout == "inherited\n"
    assert (
        alice.sh(f"{STEPSEAL} run -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1").stdout == "1\n2\n3\n"
    )
    main, terminal = pty.openpty()
    step = alice.start(
        "run -- sh -c 'test -t 0 && test -t 1 && test -t 2 && echo terminal'",
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    assert step.wait() == 0
    assert os.read(main, 1000).startswith(b"terminal\r\n")
    assert alice.json("show")["log_text"] == {"stdout": "terminal\n"}


def test_a_secret_is_nowhere_in_the_store_or_the_bundle(alice):
    secret = alice.variables["MY_TOKEN"] = "hunter2-hunter2-hunter2"
    script = "echo $1 $2 $3; echo $1 >&2; printf hunter2-hu; sleep 0.1; echo nter2-hunter2; echo $1 > leak; echo ok > out"
    others = ["--password=correct-horse", "postgres://me:battery-staple@db/x"]
    assert secret in alice("run -o out leak -- sh -c", script, "sh", secret, *others).stdout
    assert alice.json("show")["argv"][4:] == [
        "${MY_TOKEN}",
        "--password=[masked]",
        "postgres://me:[masked]@db/x",
    ]
    alice("export out -o out.zip")
    everything = stored_bytes(alice.folder / ".stepseal") + (alice.folder / "out.zip").read_bytes()
    assert not [
        word for word in (secret, "correct-horse", "battery-staple") if word.encode() in everything
    ]
    assert (
        "leak holds the value of ${MY_TOKEN}" in alice("export leak -o leak.zip", status=1).stderr
    )
    assert not (alice.folder / "leak.zip").exists()
    alice("export leak -o leak.zip --allow-secret leak")
    assert "despite a credential" in alice("verify leak.zip").stdout


def test_running_only_the_second_step_again(alice):
    alice("run -n A -o a -- sh -c 'echo a > a'")
    alice("run -n B -i a -o b -- cp a b")
    alice("run -n B -i a -o b -- cp a b")
    alice("export b -o b.zip")
    first_a, _, second_b = (step["id"] for step in alice.json("log")["steps"])
    assert [step["id"] for step in alice.json("log b.zip")["steps"]] == [first_a, second_b]


def test_changed_line_ends_are_named(alice):
    alice.write("a.csv", RAW)
    alice("add a.csv")
    alice.write("a.csv", RAW.replace("\n", "\r\n"))
    (artifact,) = alice.json("status", status=1)["artifacts"]
    assert artifact["state"] == "modified" and "only its line ends differ" in artifact["reasons"][0]


def test_a_folder_with_odd_links_and_a_fifo(alice, bob):
    alice.write("d/sub/file", "x")
    alice.sh(
        "cd d; ln -s sub folder; ln -s gone nothing; ln -s self self; ln -s /etc outside; mkfifo fifo; mkdir empty"
    )
    assert "d/fifo" in alice("add d").stderr
    assert "pipe" in alice("add d/fifo", status=2).stderr
    alice("export d -o ../bob/d.zip")
    result = bob.json("extract d.zip x --key", alice.key)
    assert set(result["skipped"]) == {"d/fifo", "d/outside"}
    assert sorted(os.listdir(bob.folder / "x/d")) == ["empty", "folder", "nothing", "self", "sub"]
    assert os.readlink(bob.folder / "x/d/folder") == "sub"


def test_a_decomposed_copy_verifies(alice):
    alice.write("café", "x")
    alice("add café")
    alice("export café -o a.zip")
    members = members_of(alice.folder / "a.zip")
    write_zip(
        alice.folder / "b.zip",
        {unicodedata.normalize("NFD", name): data for name, data in members.items()},
    )
    alice("verify b.zip")


def test_names_that_clash_or_are_unsafe_elsewhere_all_survive(alice, bob):
    names = [
        "file",
        "FILE",
        "a:b",
        "con",
        "dot.",
        "new\nline",
        "back\\slash",
        "D/x",
        "d/y",
        "~/home",
        ".DS_Store",
        os.fsdecode(b"\xff"),
        "\ufffdff",
        "-dash",
    ]
    for name in names:
        alice.write(f"names/{name}", os.fsencode(name))
    alice.write("~", "tilde")
    alice("add names ./~")
    alice("export names ./~ -o ../bob/n.zip")
    shipped = [name for name in members_of(bob.folder / "n.zip") if name.startswith("files/")]
    assert (
        len({name.lower() for name in shipped}) == len(shipped) and "files/names/con" not in shipped
    )
    bob("extract n.zip x --key", alice.key)
    assert [(bob.folder / "x/names" / name).read_bytes() for name in names] == list(
        map(os.fsencode, names)
    )
    assert (bob.folder / "x/~").read_text() == "tilde"


@pytest.mark.needs("strace")
@pytest.mark.parametrize("fault", ["error=ENOSPC", "signal=INT"])
def test_an_export_that_cannot_finish_leaves_no_file(alice, fault):
    alice.write("big", os.urandom(3 << 20))
    alice("add big")
    inject = f"strace -qq -o /dev/null -e trace=write -e inject=write:{fault}:when=4"
    done = alice.sh(
        f"env --default-signal=INT {inject} {STEPSEAL} export big -o big.zip", status=None
    )
    assert ("No space left" if "ENOSPC" in fault else "interrupted") in done.stderr
    assert sorted(os.listdir(alice.folder)) == [".stepseal", "big"]
    alice("audit")


def test_the_ledger_survives_git(alice):
    alice("run -n early -- true")
    alice.sh("git init -q; git commit -qm start --allow-empty")
    assert alice.sh("git status --porcelain").stdout == ""
    assert "Moved the store" in alice("run -n main -o a -- touch a").stderr
    alice.sh(f"""
        git stash -q --all; git clean -qfdx; git worktree add -q ../linked
        (cd ../linked; {STEPSEAL} run -n linked -o b -- touch b); git worktree remove --force ../linked
    """)
    assert [step["name"] for step in alice.json("log")["steps"]] == ["early", "main", "linked"]
    assert alice.json("show linked")["outputs"][0]["path"] == "b"


def test_a_redirected_and_moved_result_keeps_its_step(alice):
    alice.write("in", RAW)
    alice.sh(f"""
        {STEPSEAL} run -n sort -- sort in > out; mv out moved
        {STEPSEAL} run -n count -o n -- sh -c 'wc -l > n' < moved
        {STEPSEAL} run -n logged -- echo hello > job.log 2>&1
    """)
    alice("export n -o n.zip")
    first, second = alice.json("log n.zip")["steps"]
    assert (first["inputs"][0]["path"], first["outputs"][0]["path"]) == ("in", "out")
    assert [(i["path"], i["known_by"]) for i in second["inputs"]] == [("moved", "inferred")]
    assert alice.json("show logged")["outputs"] == []
    alice("verify n.zip")


def test_a_figure_edited_by_hand(alice):
    alice("run -n plot -o fig.svg -- sh -c 'echo plot > fig.svg'")
    alice.write("fig.svg", "nicer")
    refusal = alice("export fig.svg -o fig.zip", status=1).stderr
    assert "fig.svg differs from its record" in refusal and "stepseal add fig.svg" in refusal
    assert "work that the store does not have" in alice("restore fig.svg", status=1).stderr
    alice("add fig.svg")
    alice("export fig.svg -o fig.zip")
    verdict = alice.json("verify fig.zip")
    assert verdict["steps"] == 2 and "done by hand" in verdict["notes"][0]


def test_a_moved_project_goes_on(alice):
    alice("run -o a -- sh -c 'echo a > a'")
    alice.folder = shutil.move(alice.folder, alice.folder.with_name("renamed"))
    assert alice.json("status")["artifacts"] == [{"path": "a", "state": "fresh", "reasons": []}]


def test_output_that_cannot_be_written_fails_the_step(alice):
    told = alice.sh("stepseal run -- echo hi > /dev/full", status=125).stderr
    assert "could not be written" in told and alice.json("show echo")["status"] == "failed"


def test_a_caller_with_many_open_files(alice):
    alice.write(
        "many.py",
        "import os, stepseal\nheld = [os.open(os.devnull, 0) for _ in range(1100)]\n"
        "assert stepseal.run(['seq', '100000'], attached=False).status == 'succeeded'",
    )
    alice.sh("ulimit -n 2048; python many.py")
