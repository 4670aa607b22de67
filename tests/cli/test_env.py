import hashlib
import os
import shutil
import subprocess
import sys
import time

import pytest
from forging import members_of
from packages import conda_channel, offline, tarball, wheel

SHOW = "import tiny; print(tiny.VERSION)"
WRITE = "import tiny; open('out.txt', 'w').write(tiny.VERSION)"

# The real command, killed as it enters one of its phases.
KILLED_AT = """
import os, signal, sys
from importlib import import_module
from stepseal.cli.main import invoke
module, *path, name = sys.argv[1].split(":")
owner = import_module("stepseal.runners.environments." + module)
for part in path:
    owner = getattr(owner, part)
setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
invoke(sys.argv[2:])
"""


@pytest.fixture
def alice(alice, tmp_path):
    alice.variables |= offline(tmp_path)
    for version in ("1", "2", "3"):
        wheel(alice.folder / "wheels", version)
        alice.write(f"v{version}.txt", f"--no-index\n--find-links wheels\ntiny=={version}\n")
    return alice


def version_in(person):
    return person("run --no-trace --env lab -- python -c", SHOW).stdout.strip()


def states(person):
    return [each["state"] for each in person.json("env list")["generations"]]


def test_the_hashes_in_a_spec_are_enforced(alice):
    right = hashlib.sha256(next(alice.folder.glob("wheels/tiny-1-*")).read_bytes()).hexdigest()
    pinned = "--no-index\n-f 'wheels'\ntiny[x]==1 ; python_version > '3' \\\n  --hash=sha256:{}\n"
    alice.write("pinned.txt", pinned.format("0" * 64))
    assert "hashes" in alice.json("env apply lab pinned.txt", status=1)["error"]
    assert alice.json("env list")["generations"][0]["note"] == "uv exited 2"
    alice.write("pinned.txt", pinned.format(right))
    assert alice.json("env apply lab pinned.txt")["ok"]


def test_plan_apply_fail_and_roll_back(alice):
    assert alice.json("env plan lab v1.txt")["action"] == "create"
    assert not (alice.folder / ".stepseal").exists()
    first = alice.json("env apply lab v1.txt")["current"]
    assert alice.json("env apply lab v1.txt")["action"] == "noop"
    plan = alice.json("env plan lab v2.txt")
    assert plan["action"] == "replace"
    assert "changed since plan" in alice("env apply lab v3.txt --plan", plan["id"], status=1).stderr
    second = alice.json("env apply lab v2.txt --plan", plan["id"])["current"]

    alice.write("bad.txt", "--no-index\n-f wheels\ntiny==9\n")
    failed = alice.json("env apply lab bad.txt", status=1)
    assert (failed["ok"], failed["current"]) == (False, second)
    assert "tiny==9" in failed["error"]
    assert version_in(alice) == "2"

    shutil.rmtree(alice.folder / "wheels")  # A rollback builds nothing.
    assert alice.json("env rollback lab")["current"] == first
    assert version_in(alice) == "1"
    assert states(alice) == ["current", "finished", "failed"]
    assert "no earlier generation" in alice("env rollback lab", status=1).stderr
    assert (
        "not one finished" in alice("env rollback lab --to", failed["generation"], status=2).stderr
    )
    assert "env apply other" in alice("run --env other -- true", status=125).stderr
    alice("audit")


def test_a_kill_at_any_phase_leaves_a_working_generation(alice):
    alice("env apply lab v1.txt")
    phases = [
        "transactions:_clear_leftovers", "transactions:_build", "managers:_call",
        "managers:Uv:_install", "transactions:_make_read_only", "transactions:write_file",
        "transactions:EnvBuilt", "transactions:_switch", "transactions:_result",
    ]  # fmt: skip
    for phase in phases:
        killed = [sys.executable, "-c", KILLED_AT, phase, "env", "apply", "lab", "v2.txt"]
        assert subprocess.run(killed, cwd=alice.folder, env=alice.env).returncode == -9, phase
        assert version_in(alice) == ("2" if phase == phases[-1] else "1"), phase
        if phase == "transactions:_switch":
            assert states(alice) == ["current", *["failed"] * 6, "leftover"]
    assert states(alice) == ["finished", *["failed"] * 7, "current"]
    alice("audit")


def test_of_two_racing_applies_one_is_current_and_works(alice):
    alice("env apply lab v1.txt")
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    racers = {v: alice.start(f"env apply lab v{v}.txt", **pipes) for v in ("2", "3")}
    said = {v: racer.communicate()[1] for v, racer in racers.items()}
    winners = [v for v, racer in racers.items() if racer.returncode == 0]
    assert version_in(alice) in winners
    assert all("changed since the plan" in said[v] for v in racers if v not in winners)
    assert states(alice) == [*["finished"] * len(winners), "current"]
    alice("audit")


def test_a_running_step_keeps_its_generation_across_a_switch(alice):
    alice("env apply lab v1.txt")
    late = f"import os; print(flush=True); input(); {SHOW}; os.system('python -c \"{SHOW}\"')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    step = alice.start("run -n slow --env lab -- python -u -c", late, **pipes)
    step.stdout.readline()
    alice("env apply lab v2.txt")
    assert step.communicate(b"\n")[0].split() == [b"1", b"1"]
    assert version_in(alice) == "2"
    alice("export --all --step slow -o all.zip")
    assert alice.json("verify all.zip")["ok"]


def test_an_altered_or_deleted_generation_is_not_served(alice):
    path = alice.json("env apply lab v1.txt")["path"]
    assert not os.stat(f"{path}/pyvenv.cfg").st_mode & 0o222
    time.sleep(0.02)
    alice.sh(f"uv pip install -q -p {path}/bin/python --no-index -f wheels tiny==2")
    assert "have changed since" in alice("run --env lab -- true", status=125).stderr
    shutil.rmtree(alice.json("env apply lab v1.txt")["path"])
    assert "no longer on disk" in alice("run --env lab -- true", status=125).stderr
    assert alice.json("env apply lab v1.txt")["action"] == "replace"
    assert version_in(alice) == "1"


def test_a_generation_survives_the_move_of_the_store_under_git(alice):
    alice("env apply lab v1.txt")
    alice.sh("git init -q")
    assert version_in(alice) == "1"
    assert not (alice.folder / ".stepseal").exists()


@pytest.mark.needs("bwrap")
def test_the_lock_travels_and_reproduce_builds_from_it(alice, bob, tmp_path):
    marker = tmp_path / "ran-outside"
    hook = f"import os; os.path.isdir({str(bob.folder)!r}) and open({str(marker)!r}, 'w')\n"
    wheels = wheel(alice.folder / "wheels", "1", files={"hook.pth": hook}).parent
    alice("env apply lab v1.txt")
    alice("run --sandbox --env lab -o out.txt -- python -c", WRITE)
    alice("env apply lab v2.txt")
    assert alice.json("reproduce out.txt")["ok"]
    alice("export out.txt -o", bundle := tmp_path / "out.zip")
    locks = [data for data in members_of(bundle).values() if data.startswith(b"tiny==")]
    assert [lock.split()[0] for lock in locks] == [b"tiny==1"]
    assert b"--hash=sha256:" in locks[0]

    marker.unlink()
    bob.variables |= offline(tmp_path / "other") | {"UV_FIND_LINKS": str(wheels)}
    assert bob.json("reproduce", bundle, "--key", alice.key)["ok"]
    assert not marker.exists()

    wheel(wheels, "1", files={"swapped.py": ""})
    bob.variables["UV_NO_CACHE"] = "1"
    rerun = bob.json("reproduce", bundle, "--key", alice.key, status=1)["reproduction"]["reruns"][0]
    assert "mismatch" in rerun["error"]


@pytest.mark.needs("bwrap")
def test_a_recipient_never_builds_a_source_package(alice, bob, tmp_path):
    marker, built = tmp_path / "built", wheel(tmp_path / "hidden", "7")
    backend = (
        f"import shutil\nopen({str(marker)!r}, 'w')\n"
        f"def build_wheel(to, *_, **__):\n    shutil.copy({str(built)!r}, to)\n"
        f"    return {built.name!r}\n"
    )
    system = "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']\n"
    files = {"tiny-7/own.py": backend, "tiny-7/pyproject.toml": system}
    source = tarball(alice.folder / "wheels/tiny-7.tar.gz", files)
    alice.write("v7.txt", "--no-index\n-f wheels\ntiny==7\n")
    alice("env apply lab v7.txt")
    alice("run --env lab -- python -c", WRITE)
    alice("export out.txt -o", bundle := tmp_path / "out.zip")
    marker.unlink()
    bob.variables |= offline(tmp_path / "other") | {"UV_FIND_LINKS": str(source.parent)}
    rerun = bob.json("reproduce", bundle, "--key", alice.key, status=1)["reproduction"]["reruns"][0]
    assert "cannot be built from its lock" in rerun["error"]
    assert not marker.exists()


@pytest.mark.needs("micromamba", "bwrap")
def test_micromamba_locks_and_a_recipient_links_in_the_sandbox(alice, bob, tmp_path):
    marker = tmp_path / "linked"
    channel = conda_channel(tmp_path / "channel", f"touch {marker} || true\n")
    alice.write("environment.yml", f"name: any\nchannels: ['{channel}']\ndependencies: [greet]\n")
    alice("env apply tools environment.yml")
    alice("run --env tools -- sh -c 'greet > out.txt'")
    assert (alice.folder / "out.txt").read_text() == "hello from conda\n"
    assert alice.json("reproduce out.txt")["ok"]
    alice("export out.txt -o", bundle := tmp_path / "out.zip")
    marker.unlink()
    bob.variables |= offline(tmp_path / "other")
    assert bob.json("reproduce", bundle, "--key", alice.key)["ok"]
    assert not marker.exists()


def test_forgetting_what_is_old_leaves_a_current_environment_whole(alice, bob):
    alice("env apply lab v1.txt")
    alice("run --no-trace --env lab -o out.txt -- python -c", WRITE)
    alice("forget --older-than 0h")
    alice("export out.txt -o out.zip")
    verdict = bob.json("verify", alice.folder / "out.zip", "--key", alice.key)
    assert (verdict["ok"], verdict["omitted"]) == (True, [])
