"""Jobs on a local shell, a real sshd and a real Slurm."""

import io
import os
import signal
import tarfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
import stepseal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from servers import Line, Slurm, Sshd, until
from stepseal.ledger.keys import config_path
from stepseal.runners.jobs import lifecycle, transfer
from stepseal.runners.jobs.hosts import Host, add_host, registered
from stepseal.runners.jobs.remote import End, Remote, _conclude
from stepseal.runners.jobs.shell import Unreachable

SSH, SLURM = pytest.mark.needs("ssh"), pytest.mark.needs("sbatch")
EVERYWHERE = ["local", pytest.param("ssh", marks=SSH), pytest.param("slurm", marks=SLURM)]
OVER_SSH = [pytest.param("ssh", marks=SSH), pytest.param("ssh-slurm", marks=[SSH, SLURM])]


@pytest.fixture(scope="module")
def slurm():
    with Slurm() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with Sshd({"SLURM_CONF": tmp_path_factory.getbasetemp() / "slurm.conf"}) as server:
        yield server


@pytest.fixture
def line(sshd):
    with closing(Line(sshd.port)) as relay:
        yield relay


@pytest.fixture
def host(request, tmp_path, monkeypatch):
    name, target = request.param, Host(folder=str(tmp_path / "far away"))
    if "slurm" in name:
        target.scheduler = "slurm"
        config = request.getfixturevalue("slurm").variables["SLURM_CONF"]
        monkeypatch.setenv("SLURM_CONF", config)
    if "ssh" in name:
        server = request.getfixturevalue("sshd")
        target.ssh = server.destination
        target.ssh_options = server.options(request.getfixturevalue("line").port)
        if "slurm" in name:
            server.variables["SLURM_CONF"].write_text(Path(config).read_text())
    if name != "local":
        add_host(name, target)
    return name


def on(hosts):
    return pytest.mark.parametrize("host", hosts, indirect=True)


def submit(project, script, host="local", **options):
    return lifecycle.submit(project, ["bash", "-c", script], host=host, **options)


def finish(project, job, **options):
    return lifecycle.harvest(project, lifecycle.wait(project, job), **options)


def verdict_on(project, job):
    stepseal.export([], "job.zip", steps=[job.id], project=project)
    return stepseal.verify_bundle("job.zip")


def log(project, job, name):
    return project.ledger.read(job.step.finished.logs[name].digest).decode()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text()))


@on([*EVERYWHERE, OVER_SSH[1]])
def test_harvested_outputs_lead_back_to_the_inputs_source(project, host):
    stepseal.run(["sh", "-c", "seq 50 >raw.csv"], outputs="raw.csv", project=project)
    script = "sort -r raw.csv >scores.csv\necho 'it is 100% done!\\' ; echo careful >&2"
    job = lifecycle.wait(
        project, submit(project, script, host, inputs=["raw.csv"], outputs=["*.csv"])
    )
    assert (job.status, Path("scores.csv").exists()) == ("exited", False)
    job = lifecycle.harvest(project, job)
    assert (job.status, job.exit_code, job.featured) == ("succeeded", 0, ["scores.csv"])
    assert (log(project, job, "stdout"), log(project, job, "stderr")) == (
        "it is 100% done!\\\n",
        "careful\n",
    )
    assert job.step.finished.reported_by == host
    assert [s.started.kind for s in stepseal.why("scores.csv").steps] == ["command", "job"]
    assert not os.path.exists(lifecycle.folder_of(project, job))
    assert verdict_on(project, job).ok
    assert stepseal.audit(project=project).ok


@on(EVERYWHERE)
def test_a_missing_promised_output_fails_the_job(project, host):
    job = finish(project, submit(project, "echo 1 >a.csv", host, outputs=["*.csv", "model.pt"]))
    assert (job.status, job.exit_code, job.reason) == ("failed", 0, "outputs_unverified")
    assert (job.featured, job.unharvested) == (["a.csv"], ["model.pt"])
    assert [problem.code for problem in verdict_on(project, job).problems] == ["step-failed"]


@on(EVERYWHERE)
def test_a_timeout_is_no_success_even_if_the_command_then_exits_with_zero(project, host, tmp_path):
    script = f"trap 'exit 0' TERM; sleep 300 & echo $! >{tmp_path}/pid; wait"
    job = lifecycle.wait(project, submit(project, script, host, timeout=1))
    assert job.status == "timed_out"
    until(lambda: not is_running(pid_in(tmp_path / "pid")))
    assert [problem.code for problem in verdict_on(project, job).problems] == ["step-failed"]


@on(EVERYWHERE)
def test_cancel_ends_the_whole_group(project, host, tmp_path):
    stubborn = "trap '' TERM;" if host == "local" else ""
    job = submit(project, f"({stubborn} echo $BASHPID >{tmp_path}/pid; sleep 300) & wait", host)
    child = pid_in(tmp_path / "pid")
    assert lifecycle.poll(project, job).status == "running"
    job = lifecycle.cancel(project, job)
    assert (job.status, is_running(child)) == ("cancelled", False)
    assert lifecycle.harvest(project, job).status == "cancelled"


@on(OVER_SSH)
def test_a_connection_lost_during_the_launch_is_reconciled(
    project, host, line, tmp_path, monkeypatch, request
):
    runs, start = tmp_path / "runs", Remote.start

    def start_without_an_answer(remote):
        def swallow(_):
            folder = Path(remote.folder)
            if (folder / "asked").exists():
                line.is_down = until(runs.exists)
            return line.is_down

        line.cut_when, within = swallow, remote.within
        remote.within = lambda script: within(f": >asked; {script}")
        return start(remote)

    monkeypatch.setattr(Remote, "start", start_without_an_answer)
    job = submit(project, f"echo ran >>{runs}; echo 1 >out", host, outputs=["out"])
    assert (job.status, lifecycle.poll(project, job).status) == ("unknown", "unknown")
    assert b"did not answer" in project.ledger.read(job.seen[-1].log)
    assert lifecycle.cancel(project, job).status == "unknown"
    line.is_down, line.cut_when = False, lambda _: False
    job = finish(project, job)
    assert (job.status, job.featured, runs.read_text()) == ("succeeded", ["out"], "ran\n")
    if "slurm" in host:
        assert request.getfixturevalue("slurm").jobs_named(job.id) == ["COMPLETED"]
    assert verdict_on(project, job).ok


@on(OVER_SSH)
def test_a_launch_that_arrives_late_is_shut_out(project, host, line, tmp_path, monkeypatch):
    late, start = [], Remote.start

    def start_with_no_line(remote):
        line.is_down = True
        late.append(remote)
        return start(remote)

    monkeypatch.setattr(Remote, "start", start_with_no_line)
    job = submit(project, f"touch {tmp_path}/ran", host)
    assert job.status == "unknown"
    line.is_down = False
    job = lifecycle.poll(project, job)
    assert (job.status, job.reason) == ("failed", "not_started")
    late[0].shell.ask(late[0].within("sh run.sh"))
    assert not (tmp_path / "ran").exists()


@on(OVER_SSH[:1])
def test_an_unreachable_host_fails_a_job_that_was_never_sent(project, host, line):
    line.is_down = True
    job = submit(project, "true", host)
    assert (job.status, job.reason) == ("failed", "not_started")
    assert "ssh did not answer" in job.step.finished.error
    assert job.step.finished.reported_by is None


@on(OVER_SSH[:1])
def test_a_broken_download_is_tried_again(project, host, line):
    job = lifecycle.wait(project, submit(project, "head -c 3000000 /dev/urandom >big", host))
    cuts = []
    line.cut_when = lambda received: received > 1e6 and not cuts and not cuts.append(1)
    assert lifecycle.harvest(project, job).status == "succeeded"
    assert (cuts, os.path.getsize("big")) == ([1], 3_000_000)


@on(EVERYWHERE[2:])
def test_a_lost_controller_gives_unknown_until_it_is_back(project, host, slurm, tmp_path):
    job = submit(project, f"echo $$ >>{tmp_path}/runs; until [ -e go ]; do sleep 0.1; done", host)
    pid_in(tmp_path / "runs")
    with slurm.controller_down():
        assert lifecycle.poll(project, job).status == "unknown"
    assert lifecycle.poll(project, job).status == "running"
    Path(lifecycle.folder_of(project, job), "work", "go").touch()
    assert finish(project, job).status == "succeeded"
    assert len((tmp_path / "runs").read_text().split()) == len(slurm.jobs_named(job.id)) == 1


@on(EVERYWHERE[2:])
def test_slurm_refusing_holding_or_cancelling_a_job(project, host, slurm):
    refused = submit(project, "true", host, sbatch=["partition=absent", "account=private"])
    assert refused.request.resources == {"partition": "absent"}
    assert (refused.status, refused.reason) == ("failed", "not_started")
    assert "partition" in refused.step.finished.error
    held = lifecycle.poll(project, submit(project, "true", host, sbatch=["begin=now+1hour"]))
    assert (held.status, held.seen[-1].detail) == ("submitted", "Slurm says PENDING")
    assert slurm.ask("squeue", "-h", "-j", held.native_id, "-o", "%l").strip() == "UNLIMITED"
    slurm.ask("scancel", held.native_id)
    assert lifecycle.wait(project, held).status == "cancelled"


def test_a_failed_job_leaves_its_files_on_the_host(project):
    job = lifecycle.wait(project, submit(project, "echo half >out; exit 3", outputs=["out"]))
    assert (job.status, job.exit_code, job.reason) == ("failed", 3, "exit_code")
    assert not Path("out").exists()
    assert Path(lifecycle.folder_of(project, job), "work", "out").read_text() == "half\n"


def test_a_job_that_left_no_exit_code_is_unknown_until_it_is_abandoned(project):
    job = submit(project, "sleep 300")
    os.killpg(int(job.native_id), signal.SIGKILL)
    assert lifecycle.wait(project, job, patience=0).status == "unknown"
    assert lifecycle.cancel(project, job).status == "unknown"
    job = lifecycle.cancel(project, job, abandon=True)
    assert (job.status, job.reason) == ("failed", "abandoned")


def test_a_submitter_that_dies_while_staging_leaves_a_job_that_never_started(project, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(transfer, "send", die)
    with pytest.raises(KeyboardInterrupt):
        submit(project, "true", name="cut")
    assert lifecycle.find_job(project, "cut").status == "staging"
    assert lifecycle.poll(project, "cut").reason == "not_started"


def test_every_new_file_comes_home_but_no_link_or_control_file(project):
    Path("sub/data/empty").mkdir(parents=True)
    Path("sub/data/in.txt").write_text("in")
    Path("sub/data/.env").write_text("A=1")
    script = r"""
        [ -d data/empty ] && [ ! -e data/.env ] || exit 9
        cp data/in.txt $'./-odd\n\xff name'; ln ./-odd* twin; chmod +x twin; ln -s twin link
        mkdir -p ../.git/hooks; touch ../.git/hooks/post-commit
    """
    job = finish(project, submit(project, script, inputs=["data"], cwd="sub"))
    assert job.featured == ["sub/-odd\n\ufffdff name", "sub/twin"]
    assert Path("sub/twin").read_text() == "in" and os.access("sub/twin", os.X_OK)
    assert not Path(".git").exists()


def test_a_job_that_made_a_link_keeps_its_folder(project):
    job = finish(project, submit(project, "echo 3 >epoch3; ln -s epoch3 best"))
    assert (job.status, job.featured) == ("succeeded", ["epoch3"])
    assert Path(lifecycle.folder_of(project, job), "work", "best").is_symlink()


def test_an_input_is_no_output_unless_it_is_rewritten(project):
    Path("a.csv").write_text("a")
    untouched = finish(project, submit(project, "true", inputs=["a.csv"], outputs=["*.csv"]))
    assert untouched.unharvested == ["*.csv"]
    unasked = finish(project, submit(project, "echo b >>a.csv", inputs=["a.csv"]))
    assert (unasked.step.finished.changed, Path("a.csv").read_text()) == (["a.csv"], "a")
    asked = finish(project, submit(project, "echo b >>a.csv", inputs=["a.csv"], outputs=["a.csv"]))
    assert (asked.status, Path("a.csv").read_text()) == ("succeeded", "ab\n")


def test_a_refused_harvest_loses_nothing_and_can_be_tried_again(project, tmp_path):
    job = lifecycle.wait(project, submit(project, "mkdir d; seq 1000 >d/out"))
    with pytest.raises(stepseal.Refusal, match="over 100 bytes"):
        lifecycle.harvest(project, job, limit=100)
    Path("d").symlink_to(tmp_path)
    with pytest.raises(stepseal.Refusal, match="escapes the workspace"):
        lifecycle.harvest(project, job)
    Path("d").unlink()
    Path("d").mkdir()
    Path("d/out").write_text("by hand")
    with pytest.raises(stepseal.Refusal, match="not on record"):
        lifecycle.harvest(project, job)
    assert Path("d/out").read_text() == "by hand"
    assert lifecycle.harvest(project, job, overwrite=True).status == "succeeded"


def test_the_submitters_secrets_are_masked_by_a_later_harvest(project, monkeypatch):
    monkeypatch.setenv("API_KEY", "from-the-variable")
    monkeypatch.setenv("STEPSEAL_PASSPHRASE", "never-passed-on")
    script = "echo $API_KEY $2 ${STEPSEAL_PASSPHRASE-unset}; seq 200000; echo $API_KEY"
    job = lifecycle.submit(project, ["sh", "-c", script, "sh", "--token", "from-an-argument"])
    monkeypatch.delenv("API_KEY")
    job = finish(project, job)
    text = log(project, job, "stdout")
    assert text.startswith("${API_KEY} [masked] unset\n") and text.endswith("\n${API_KEY}\n")
    assert job.step.finished.logs["stdout"].omitted > 0
    assert job.step.started.argv[-1] == "[masked]"
    assert not [name for name in os.listdir(config_path()) if name.startswith("job-")]


def test_a_secret_that_a_job_loads_from_the_projects_file_is_masked(project):
    Path(".env").write_text("LAB_TOKEN=only-in-the-file\n")
    job = finish(project, submit(project, f". {project.root}/.env; echo $LAB_TOKEN"))
    assert log(project, job, "stdout") == "${LAB_TOKEN}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": {"folder": "~"}}', "no folder for jobs"),
        ('{"a": {"folder": "~/"}}', "no folder for jobs"),
        ('{"a": {"folder": "$SCRATCH/jobs"}}', "with no variable"),
        ('{"local": {"ssh": "lab"}}', "built in"),
        ('\ufeff{"a": {"shh": "lab"}}\r\n', "unknown field `shh`"),
    ],
)
def test_a_mistake_in_the_hosts_file_is_named(text, cause):
    Path(config_path("hosts.json")).write_text(text, encoding="utf-8")
    with pytest.raises(stepseal.BadInput, match=rf"hosts\.json: .*{cause}"):
        registered()


FACTS = "id slurm gate here alive gone exit began finished platform signalled timed_out cancelled"
SAID = st.sampled_from(["", "0", "1", "never", "COMPLETED", "FAILED", "RUNNING"]) | st.text()


@given(st.dictionaries(st.sampled_from(FACTS.split()), SAID))
def test_only_an_exit_code_of_zero_is_a_clean_end(facts):
    found = _conclude(facts, "host")
    if isinstance(found, End) and found.is_clean:
        assert int(facts["exit"]) == 0 and "signalled" not in facts


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["./a", "./b", "../a"]),
            st.sampled_from([b"0", b"1", b"2", b"5", b"L", b"S", b"x"]),
            st.binary(max_size=30),
        ),
        max_size=3,
    )
)
def test_any_archive_gives_only_the_files_that_were_asked_for(tmp_path, members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, kind, data in members:
            member = tarfile.TarInfo(name)
            member.type, member.size, member.linkname = kind, len(data), "./a"
            tar.addfile(member, io.BytesIO(data))
    asked, places = {"./a": "a", "./b": "b"}, {}
    with suppress(stepseal.Refusal, tarfile.TarError):
        transfer._unpack(io.BytesIO(packed.getvalue()), asked, str(tmp_path), 40, places)
    assert places.keys() <= asked.keys() and set(os.listdir(tmp_path)) <= {"0", "1"}
    assert sum(map(os.path.getsize, places.values())) <= 40


def test_a_failed_job_whose_logs_come_late_brings_no_output_home(project, monkeypatch):
    job, log = submit(project, "echo half >out; exit 1"), Remote.log
    faults = [Unreachable("the line dropped")]

    def flaky(*arguments):
        if faults:
            raise faults.pop()
        return log(*arguments)

    monkeypatch.setattr(Remote, "log", flaky)
    until(lambda: (lifecycle.harvest(project, job), not faults)[1])
    assert finish(project, job).status == "failed" and not os.path.exists("out")
    assert verdict_on(project, job).verdicts["claims"]
