"""Policies and devices in real containers, on a private engine."""

import hashlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from containers import Repo, policy, private_engine, step, wait_for
from forging import members_of
from junitparser import JUnitXml
from queues import Served, jobs_run_by, mapping
from stepseal.verify.yamlfiles import parse_yaml


@pytest.fixture(scope="module")
def engine():
    with private_engine() as started:
        yield started


@pytest.fixture
def repo(alice, engine):
    alice.variables |= engine.variables
    yield Repo(alice)
    assert engine.containers() == []


def run(repo, *more, status=0, head=None, kind="actions"):
    """The JSON report, and each step's log as the JUnit report has it."""
    junit = repo.path.parent / "junit.xml"
    line = f"{kind} run {repo.arguments(head)} --trust-image --junit {junit}"
    report = repo.person.json(line, *more, status=status)
    (suite,) = JUnitXml.fromfile(str(junit))
    assert bool(suite.failures + suite.errors) == bool(status)
    return report, {case.name: case.system_out or "" for case in suite}


def test_no_network_no_root_no_writable_root(repo, engine, alice, bob):
    client = repo.path.parent / "client"
    client.mkdir()
    (client / "config.json").write_text('{"proxies": {"default": {"httpProxy": "proxy-of-host"}}}')
    alice.variables |= {"DOCKER_CONFIG": str(client), "OF_THE_HOST": "variable-of-host"}
    steps = [
        step("who", "id -u; id -G; grep -E 'CapBnd|NoNewPrivs' /proc/self/status"),
        step("net", "ls /sys/class/net; tail -n +2 /proc/net/route"),
        step("write", "for d in / /open /bin /etc /dev /dev/shm; do touch $d/x 2>&1; done; true"),
        step("env", "env", env={"GREETING": "$(hello) there"}),
        step("cpu", "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null; true"),
    ]
    repo.approve(policy(steps, engine.image, cpus=0.5))
    report, logs = run(repo, "--bundle", bob.folder / "run.zip")
    assert logs["who"].split() == ["65534", "65534", "CapBnd:", "0" * 16, "NoNewPrivs:", "1"]
    assert logs["net"] == "lo\n"
    assert len(logs["write"].splitlines()) == 6
    assert "/open/x: Read-only file system" in logs["write"]
    assert "GREETING=$(hello) there" in logs["env"] and "of-host" not in logs["env"]
    assert logs["cpu"].split()[0] == "50000"
    assert (report["status"], report["head"]) == ("passed", repo.base)
    assert f"Unit tests on {repo.base}" in bob("verify run.zip --key", alice.key).stdout


def test_the_snapshot_is_the_heads_bytes(repo, engine, alice):
    look = "sha256sum hidden subst crlf 'odd name é'; readlink link; ./tool; ls -A; touch made"
    repo.approve(policy([step("look", look, cwd="src"), step("next", "ls src/made")], engine.image))
    files = {"hidden": b"\0\xff", "subst": b"$Format:%H$", "crlf": b"a\nb\n", "odd name é": b""}
    alice.write("src/tool", "#!/bin/sh\necho executable\n").chmod(0o755)
    os.symlink("../elsewhere", repo.path / "src/link")
    attributes = "hidden export-ignore\nsubst export-subst\ncrlf eol=crlf\n"
    head = repo.commit({f"src/{k}": v for k, v in files.items()} | {".gitattributes": attributes})
    alice.write("src/untracked", "x")
    alice.write("src/subst", "edited and not committed")
    _, logs = run(repo, head=head)
    for name, data in files.items():
        assert f"{hashlib.sha256(data).hexdigest()}  {name}" in logs["look"]
    assert "../elsewhere\nexecutable\n" in logs["look"] and "untracked" not in logs["look"]
    assert not (repo.path / "src/made").exists()


@pytest.mark.parametrize(
    ("script", "limits", "result"),
    [
        ("dd if=/dev/zero of=/dev/null bs=200M count=1", {}, "out_of_memory"),
        ("dd if=/dev/zero of=big bs=64k count=4000", {"storage_mib": 500}, "out_of_memory"),
        ("for i in $(seq 60); do sleep 60 >&- 2>&- & done", {"pids": 24}, "too_many_processes"),
        ("dd if=/dev/zero of=/tmp/big bs=1M count=8", {"storage_mib": 4}, "storage_full"),
        ("yes", {"timeout_sec": 1}, "timed_out"),
        ("exec >&- 2>&-; kill -9 -1 1; sleep 1; exit 137", {}, "failed"),
    ],
)
def test_each_cap_has_its_own_result(repo, engine, script, limits, result):
    repo.approve(policy([step("greedy", script), step("later", "true")], engine.image, **limits))
    report, logs = run(repo, status=1)
    assert [report["status"], *(s["status"] for s in report["steps"])] == [
        result,
        result,
        "not_run",
    ]
    assert len(logs["greedy"]) <= 4096


def test_checks_are_weighed_and_a_long_log_is_cut(repo, engine, alice):
    checks = [
        step("style", "echo '::error::x'; false", required=False, weight=2),
        step("unit", "seq 100000", weight=5),
    ]
    checks = [check | {"argv": ["/bin/busybox", *check["argv"]]} for check in checks]
    repo.approve(policy(checks, engine.build(applets=False), "verify", log_bytes=200))
    report, logs = run(repo, kind="checks")
    assert (report["status"], report["score"], report["out_of"]) == ("passed", 5, 7)
    assert [s["log_truncated"] for s in report["steps"]] == [False, True]
    assert report["steps"][1]["output_bytes"] == 588895 and len(logs["unit"]) <= 200
    assert logs["unit"].startswith("1\n2\n") and logs["unit"].endswith("\n100000\n")


def test_a_snapshot_too_large_for_its_storage(repo, engine):
    repo.approve(policy([step("never", "true")], engine.image, storage_mib=1))
    head = repo.commit({f"small/{n}": str(n) for n in range(400)})  # Each takes a whole page.
    report, _ = run(repo, "--bundle", "../run.zip", head=head, status=1)
    assert (report["status"], report["steps"][0]["status"]) == ("storage_full", "not_run")
    assert repo.person.json("verify ../run.zip", status=4)["verdicts"]["claims"]
    # What tar said names a contributor's files, so it is content that can be erased.
    members = members_of(repo.path.parent / "run.zip")
    assert "did not unpack" in report["error"] and b"did not unpack" not in members["events.jsonl"]
    assert report["error"].encode() in members.values()


@pytest.mark.needs("dash", "ldd")
@pytest.mark.parametrize("program", ["df", "tar"])
def test_an_image_that_lacks_a_program_spoils_one_job_only(repo, engine, alice, bob, program):
    repo.approve(fields := policy([step("unit", "true")], engine.build(without=program)))
    with Served(bob) as queue:
        name = queue.register(fields)
        first, second = (queue.submit(name, repo.base) for _ in range(2))
        state, repositories = queue.enroll(name, repo)
        line = f"actions serve --state {state} --repositories {repositories} --trust-image"
        assert alice.json(line, status=1, timeout=120)["error"]["code"] == "host-unfit"
        assert f"`{program}`" in queue.job(first)["attention"]
        assert queue.job(second)["state"] == "queued"


def test_doctor_names_what_is_lacking(repo, engine, alice):
    assert alice.json("actions doctor")["ok"]
    other = {"amd64": "arm64", "arm64": "amd64"}[policy([])["arch"]]
    for change, reason in [
        ({"image": "sha256:" + "1" * 64}, "none is pulled"),
        ({"image": engine.build("VOLUME /data")}, "volume /data"),
        ({"arch": other}, "emulates none"),
    ]:
        repo.approve(policy([step("a", "true")], engine.image) | change)
        assert reason in alice("actions doctor --policy .approved/actions.toml", status=1).stdout
    assert reason in alice(f"actions run {repo.arguments()} --trust-image", status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_its_runner(repo, engine, alice, number):
    repo.approve(policy([step("wait", "trap '' TERM INT; sleep 601")], engine.image))
    line = f"actions run {repo.arguments()} --trust-image --json"
    with alice.start(line, stdout=subprocess.PIPE, start_new_session=True) as process:
        wait_for(lambda: engine.is_running("sleep 601"))
        os.killpg(process.pid, number)
        said = process.communicate()[0]
    if number == signal.SIGINT:
        assert (process.returncode, json.loads(said)["status"]) == (130, "interrupted")
    else:
        wait_for(lambda: not engine.containers())
    alice(f"export --step 'Unit tests on {repo.base}' -o ../run.zip")
    assert alice.json("verify ../run.zip", status=4)["verdicts"]["claims"]


def recipes():
    """Each provider's script as the manual gives it, and variables that the provider sets."""
    manual = (Path(__file__).parents[2] / "docs" / "policies.md").read_text()
    github, gitlab = (parse_yaml(t, "recipe") for t in re.findall(r"(?s)```yaml\n(.*?)```", manual))
    return {
        "github": (
            github["jobs"]["approved"]["steps"][1]["run"],
            "GITHUB_ACTIONS GITHUB_REPOSITORY GITHUB_RUN_ID GITHUB_RUN_ATTEMPT GITHUB_JOB",
        ),
        "gitlab": (
            "\n".join(gitlab["approved"]["script"]),
            "GITLAB_CI CI_PROJECT_PATH CI_PIPELINE_ID CI_JOB_ID",
        ),
        "jenkins": (
            re.search("(?s)sh '''(.*?)'''", manual)[1],
            "JENKINS_URL JOB_NAME BUILD_NUMBER",
        ),
        "script": (re.search("(?s)(#!/bin/sh.*?)```", manual)[1], ""),
    }


@pytest.mark.parametrize("adapter", ["github", "gitlab", "jenkins", "script"])
def test_the_recipes_run(repo, engine, alice, adapter):
    script, names = recipes()[adapter]
    repo.approve(policy([step("unit", "test ! -e broken")], engine.image))
    head = repo.commit({"broken": "", ".stepseal/ledger.db": "the contributor's"})
    alice.variables |= dict.fromkeys(names.split(), "7")
    alice.variables |= dict.fromkeys(["HEAD", "CI_COMMIT_SHA", "GIT_COMMIT"], head)
    alice.variables |= {"TRUSTED_BASE": repo.base, "POLICY_SHA256": repo.sha256}
    alice.variables["TMPDIR"] = str(repo.path.parent)
    assert "failed    unit (exit 1" in alice.sh(script, status=1).stdout
    assert json.loads((repo.path / "evidence/report.json").read_text())["ci"]["adapter"] == adapter
    assert JUnitXml.fromfile(str(repo.path / "evidence/junit.xml")).failures == 1
    alice("verify evidence/run.zip", status=4)


def test_enroll_submit_run_and_verify(repo, engine, alice, bob, person):
    repo.approve(policy([step("unit", "grep -q right answer")], engine.image))
    good = repo.commit({"answer": "right"})
    lab, auditor = person("lab"), person("auditor")
    lab.variables |= engine.variables
    with Served(bob) as queue:
        name = bob.json("queue register", repo.path / ".approved/actions.toml")["id"]
        bob(f"queue grant device lab --policy {name} -o {lab.folder}/e.json")
        bob(f"queue grant submitter ci --policy {name} -o {alice.folder}/../token")
        lab(f"actions enroll --enrollment e.json --pin {queue.pin} --state state.json")
        mapping(lab.folder / "repos.toml", name, repo)
        serve = "actions serve --state state.json --repositories repos.toml --once"
        submit = f"queue submit {name} --url {queue.url} --token-file ../token"
        for commit, status, outcome in [(good, 0, 0), (repo.base, 1, 4)]:
            job = alice.json(submit, commit, "--job-id", f"b{status}")["id"]
            lab(serve, "--trust-image", status=status)
            alice(submit, commit, "--job-id", f"b{status}", "--wait", status=status)
            bob(f"queue export {job} -o {auditor.folder}/job.zip")
            auditor(f"verify job.zip --key {queue.pin}", status=outcome)
        bob(f"queue export {job} --device -o {auditor.folder}/device.zip")
        auditor(f"verify device.zip --key {queue.job(job)['reported_by']}", status=4)
        assert "--trust-image" in lab(serve, status=1).stderr


def test_a_device_that_is_cancelled_killed_or_cut_off(repo, engine, alice, bob):
    fields = policy([step("wait", "test -e quick || sleep 602")], engine.image)
    repo.approve(fields)
    with Served(bob, "--lease", 6) as queue:
        name = queue.register(fields)
        state, repositories = queue.enroll(name, repo)

        def start_device():
            line = f"actions serve --state {state} --repositories {repositories} --trust-image"
            queue.devices.append(alice.start(line))

        def running_job():
            job = queue.submit(name, repo.base)
            wait_for(lambda: engine.is_running("sleep 602"))
            return job

        start_device()
        bob("queue cancel", cancelled := running_job())
        wait_for(lambda: queue.job(cancelled)["state"] == "cancelled")
        assert engine.containers() == []

        killed = running_job()
        queue.devices[0].kill()
        wait_for(lambda: queue.job(killed)["state"] == "needs_attention")
        wait_for(lambda: not engine.containers())
        start_device()
        later = queue.submit(name, repo.commit({"quick": ""}))
        wait_for(lambda: queue.job(later)["state"] == "passed")
        assert queue.job(killed)["state"] == "needs_attention"
        assert jobs_run_by([state]) == [cancelled, killed, later]

        bob("queue requeue", killed)
        wait_for(lambda: engine.is_running("sleep 602"))
        queue.kill()
        wait_for(lambda: not engine.containers())
        queue.start()
        wait_for(lambda: queue.job(killed)["state"] == "needs_attention")
        assert queue.job(killed)["fence"] == 2
