"""Every `baseline` command, on up to 1,000 baselines of 20 versions each."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path
from unittest import mock

from harness import STEPSEAL, Row, at_sizes, medians, run
from stepseal.ledger.keys import SigningKey, signing_key
from stepseal.ledger.project import Project
from stepseal.verify.claims.baselines.events import Entry
from stepseal.verify.claims.baselines.history import line_of
from stepseal.verify.keys import ssh_line
from stepseal.verify.meaning import canonical_form, digest_form
from stepseal.verify.meaning_diff import bounded, differences

USUAL, VERSIONS = 100, 20


def git(folder, *arguments):
    who = ["-c", "user.name=Bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0"]
    subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True)


def result(index, version):
    draw = random.Random(index)
    metrics = {f"metric_{n}": round(draw.random(), 6) for n in range(30)}
    return json.dumps(metrics | {"loss": round(1 / version, 6), "epochs": version}, indent=2)


def write_results(folder, size, version):
    for index in range(size):
        (folder / f"expected/{index:04}.json").write_text(result(index, version))


def history(ledger, index):
    """The lines that 20 runs of `baseline set` would write, without their 20,000 syncs."""
    name, path, parents, old = f"r{index:04}", f"expected/{index:04}.json", [], None
    for version in range(1, VERSIONS + 1):
        form = canonical_form(result(index, version).encode(), "json", path)
        new = digest_form(form, "json"), form
        diff = old and bounded(differences(path, old, new))
        fields = str(version), old and old[0], new[0], "Upgrade the solver", diff
        (event,) = ledger.append([Entry(name, parents, path, "json", *fields)])
        parents, old = [event.id], new
        yield line_of(ledger.commits(ledger.id, event.stream)[0]) + b"\n"


def build(origin, size, reviewer):
    (origin / "expected").mkdir(parents=True)
    (histories := origin / ".approved/baselines").mkdir(parents=True)
    git(origin, "init", "-b", "main")
    write_results(origin, size, VERSIONS)
    with Project.find(origin, create=True) as project, project.ledger.writing():
        for index in range(size):
            (histories / f"r{index:04}.jsonl").write_bytes(b"".join(history(project.ledger, index)))
    signers = f"author {ssh_line(signing_key().signer)}\nreviewer {ssh_line(reviewer.signer)}\n"
    (origin / ".approved/signers").write_text(signers)
    (origin / ".approved/baselines.toml").write_text("approvals = 1\n")
    git(origin, "add", "-A")
    git(origin, "commit", "-m", "Results")


def rows(folder):
    if not shutil.which("git"):
        raise SystemExit("git is not installed")
    reviewer, sizes = SigningKey(), (1, USUAL, 10 * USUAL)
    origins, clones = ({n: Path(folder, f"{role}-{n}") for n in sizes} for role in ("at", "clone"))
    for size in sizes:
        build(origins[size], size, reviewer)
        git(folder, "clone", origins[size], clones[size])

    def baseline(place, line, *more):
        return run([STEPSEAL, "baseline", *line.split(), *more], place)

    def row(command, measure):
        return at_sizes(f"baseline {command}", measure, USUAL, "baselines", repeats=1)

    def target(work, seconds, line):
        (timing,) = medians(lambda: baseline(clones[sizes[-1]], line), repeats=3)
        return Row(work, timing.seconds, "s", seconds, f"{timing.peak_mib:.0f} MiB", at_most=True)

    def afresh(size):
        git(origins[size], "checkout", "--", ".")
        return origins[size]

    def retire(size):
        return baseline(afresh(size), "retire --reason Gone", *(f"r{n:04}" for n in range(size)))

    def diff(size):
        write_results(origins[size], size, VERSIONS + 1)
        return baseline(origins[size], "diff")

    def set_changed(size):
        write_results(afresh(size), size, VERSIONS + 1)
        return baseline(origins[size], "set --changed --version 21 --reason Upgrade")

    def approve(size):
        with mock.patch.dict(os.environ, STEPSEAL_KEY=reviewer.openssh()):
            return baseline(afresh(size), "approve --since main")

    yield row("check", lambda size: baseline(clones[size], "check"))
    yield target("baseline check, 1,000 x 20 versions", 2, "check")
    yield row("log", lambda size: baseline(clones[size], "log"))
    yield row("retire", retire)
    for size in sizes:
        git(afresh(size), "checkout", "-b", "upgrade")
    yield row("diff", diff)
    yield row("set", set_changed)
    for size in sizes:
        git(origins[size], "commit", "-am", "Upgrade")
    yield row("approve", approve)
    for size in sizes:
        git(origins[size], "commit", "-am", "Approve")
        git(clones[size], "pull", "origin", "upgrade")
    yield row("audit", lambda size: baseline(clones[size], "audit --since origin/main"))
    yield target("baseline audit, all 1,000 changed", 5, "audit --since origin/main")
