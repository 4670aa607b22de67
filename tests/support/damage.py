"""Good and bad bundles, each with the problem that a verifier must find in it.

`cases(folder)` yields (name, bytes, expected), where expected is None or "CHECK code".
"""

import hashlib
import io
import json
import os
import unicodedata
import warnings
import zipfile
from contextlib import chdir
from pathlib import Path

import stepseal
from forging import Forgery, compact, members_of, write_zip
from samples import RAW, pipeline, shell
from stepseal.ledger.keys import SigningKey, signing_key
from stepseal.verify.claims.exports import timestamp_message
from stepseal.verify.digests import b64, digest_of
from stepseal.verify.keys import Handover, handover_message
from stepseal.verify.note import signed_note
from stepseal.verify.seals import event_id, seal_message

STRANGER = SigningKey(bytes(32))
OTHER = digest_of(b"other")


def zipped(members, compression=zipfile.ZIP_STORED):
    with warnings.catch_warnings(action="ignore"):
        return write_zip(io.BytesIO(), members, compression).getvalue()


def record():
    """In the working folder: fig.zip, and bundles of a folder, a failure and the whole ledger."""
    pipeline()
    Path("data/sub").mkdir(parents=True)
    Path("data/café.txt").write_text(RAW + "café")
    Path("data/sub/b.txt").write_text("b")
    os.symlink("café.txt", "data/link")
    stepseal.add("data")
    stepseal.export("data", "folder.zip")
    stepseal.export("fig.svg", "fig.zip")
    stepseal.export([], "step.zip", steps="plot")
    stepseal.export([], "all.zip", everything=True)
    stepseal.export("fig.svg", "absent.zip", excluding="fig.svg")
    shell("echo partial > bad.txt; exit 3", "raw.csv", "bad.txt")
    shell("cat bad.txt > after.txt", "bad.txt", "after.txt")
    stepseal.export("after.txt", "failed.zip")
    Path("in").write_text("a")
    shell("cp in out; echo b > in", "in", "out")
    stepseal.export("out", "changed.zip")


def good():
    fig, folder = members_of("fig.zip"), members_of("folder.zip")
    for name in ("fig", "folder", "step", "all"):
        yield name, Path(f"{name}.zip").read_bytes(), None
    yield "deflated", zipped(fig, zipfile.ZIP_DEFLATED), None
    yield "members-reversed", zipped(list(fig.items())[::-1]), None
    yield "wrapped", zipped({"fig/": b""} | {f"fig/{n}": d for n, d in fig.items()}), None
    litter = {"__MACOSX/._checkpoint": b"x", "files/.DS_Store": b"x", "Thumbs.db": b"x"}
    yield "litter", zipped(fig | litter), None
    yield (
        "decomposed",
        zipped({unicodedata.normalize("NFD", n): d for n, d in folder.items()}),
        None,
    )
    stated = Forgery("fig.zip")
    stated.bodies("step.read")[0]["inputs"][0]["sha256"] = hashlib.sha256(RAW.encode()).hexdigest()
    yield "sha256-stated", zipped(stated.members(signing_key())), None
    yield "resealed-honestly", zipped(Forgery("fig.zip").members(signing_key())), None


def containers():
    fig, data = members_of("fig.zip"), Path("fig.zip").read_bytes()
    yield "empty-file", b"", "I1 bad-archive"
    yield "cut-short", data[:-30], "I1 bad-archive"
    yield "bytes-before", b"#!/bin/sh\n" + data, "I1 bad-archive"
    yield "bytes-after", data + b"\0", "I1 bad-archive"
    yield "two-archives", data + data, "I1 bad-archive"
    yield (
        "headers-disagree",
        b"files/fig.exe".join(data.rsplit(b"files/fig.svg", 1)),
        "I1 bad-archive",
    )
    yield "bzip2", zipped(fig, zipfile.ZIP_BZIP2), "I1 bad-archive"
    for name in ("../evil", "/etc/evil", "files/../../evil", "..\\evil", "../.DS_Store"):
        yield f"name-{name.encode().hex()}", zipped(fig | {name: b"x"}), "I1 unsafe-name"
    link = zipfile.ZipInfo("files/fig.svg")
    link.external_attr = 0o120777 << 16
    yield (
        "symlink",
        zipped([(link if n == link.filename else n, d) for n, d in fig.items()]),
        "I1 not-a-file",
    )
    overrun = zipfile.ZipInfo("files/fig.svg")
    overrun.extra = b"\xfe\xca\x09\0"
    members = [(overrun if n == overrun.filename else n, d) for n, d in fig.items()]
    yield "extra-field-overruns", zipped(members), "I1 bad-archive"
    bomb = fig | {"events.jsonl": b"x" * (17 << 20) + b"\n"}
    yield "event-too-long", zipped(bomb, zipfile.ZIP_DEFLATED), "I2 limit"
    for number, (name, content) in enumerate(fig.items()):
        required = "/" not in name and name not in ("report.html", "REPRODUCE.md")
        rest = {n: d for n, d in fig.items() if n != name}
        yield (
            f"member-{number}-removed",
            zipped(rest),
            f"{'I3' if required else 'I10'} member-missing",
        )
        yield (
            f"member-{number}-repeated",
            zipped([*fig.items(), (name, content)]),
            "I1 duplicate-member",
        )
    for name in (
        "notes.txt",
        "files/extra.csv",
        "timestamp.tsr",
        "handovers.txt",
        "__MACOSX/run.sh",
    ):
        yield f"added-{name.replace('/', '-')}", zipped(fig | {name: b"x"}), "I10 member-added"
    yield (
        "content-changed",
        zipped(fig | {"files/fig.svg": fig["files/fig.svg"].lower()}),
        "I10 member-changed",
    )
    yield (
        "report-appended",
        zipped(fig | {"report.html": fig["report.html"] + b" "}),
        "I10 member-changed",
    )


def sequences():
    fig = members_of("fig.zip")
    lines, seals = fig["events.jsonl"].splitlines(True), fig["seals.txt"].splitlines(True)

    def having(name, parts):
        return zipped(fig | {name: b"".join(parts)})

    ends = {field.decode() for seal in seals for field in seal.split()[1:3]}
    for at, line in enumerate(lines):
        at_end = event_id(line[:-1]) in ends
        removed = "I4 seal-mismatch" if at_end else "I4 broken-chain"
        yield f"event-{at}-removed", having("events.jsonl", lines[:at] + lines[at + 1 :]), removed
        yield f"event-{at}-repeated", having("events.jsonl", lines[: at + 1] + lines[at:]), "I4"
        if at:
            swapped = [*lines[: at - 1], line, lines[at - 1], *lines[at + 1 :]]
            yield f"event-{at}-moved", having("events.jsonl", swapped), "I4"
    for at in range(len(seals)):
        yield f"seal-{at}-removed", having("seals.txt", seals[:at] + seals[at + 1 :]), "I4"
    yield "event-added", having("events.jsonl", [*lines, lines[0]]), "I4 unsealed-event"
    yield (
        "events-crlf",
        having("events.jsonl", [x[:-1] + b"\r\n" for x in lines]),
        "I4 seal-mismatch",
    )
    yield (
        "events-unended",
        having("events.jsonl", [*lines[:-1], lines[-1][:-1]]),
        "I3 member-malformed",
    )
    yield (
        "seals-upper-case",
        having("seals.txt", [seal.upper() for seal in seals]),
        "I3 member-malformed",
    )
    swapped = [seals[0][:195] + seals[1][195:], *seals[1:]]
    yield "seal-of-another-commit", having("seals.txt", swapped), "I4 bad-seal"
    first_end = next(
        at for at, x in enumerate(lines) if event_id(x[:-1]) == seals[0].split()[2].decode()
    )
    dropped = {"events.jsonl": b"".join(lines[first_end + 1 :]), "seals.txt": b"".join(seals[1:])}
    yield "commit-removed", zipped(fig | dropped), "I6 events-differ"
    cut = {"events.jsonl": b"".join(lines[:-1]), "seals.txt": b"".join(seals[:-1])}
    yield "export-removed", zipped(fig | cut), "I6 no-export"
    yield "subjects-emptied", zipped(fig | {"subjects.json": b"[]"}), "I6 member-changed"


def proofs():
    fig, other = members_of("fig.zip"), members_of("all.zip")
    key, note = signing_key(), fig["checkpoint"]
    text = note.decode().partition("\n\n")[0] + "\n"
    name = text.splitlines()[0]
    cosigned = signed_note(text, name, STRANGER.signer, STRANGER.sign(text.encode()))
    wrong = text.replace(text.splitlines()[2], b64(bytes(32)))
    for label, changed, expected in [
        ("checkpoint-of-another-export", {"checkpoint": other["checkpoint"]}, "I7 bad-checkpoint"),
        ("checkpoint-by-a-stranger", {"checkpoint": cosigned}, "I7 bad-checkpoint"),
        ("checkpoint-signed-twice", {"checkpoint": note + note.splitlines(True)[-1]}, "I7 bad-checkpoint"),
        ("checkpoint-of-another-tree", {"checkpoint": signed_note(wrong, name, key.signer, key.sign(wrong.encode()))}, "I8 bad-inclusion"),
        ("inclusion-emptied", {"inclusion.txt": b""}, "I8 bad-inclusion"),
        ("inclusion-too-long", {"inclusion.txt": fig["inclusion.txt"] * 2}, "I8 bad-inclusion"),
        ("consistency-emptied", {"consistency.txt": b""}, "I9 bad-consistency"),
        ("consistency-repeated", {"consistency.txt": fig["consistency.txt"] * 2}, "I9 bad-consistency"),
        ("consistency-of-another-export", {"consistency.txt": other["consistency.txt"].splitlines(True)[0]}, "I9 bad-consistency"),
    ]:  # fmt: skip
        yield label, zipped(fig | changed), expected
    # Content and manifest rewritten together, which an unsigned manifest would not notice.
    new = fig["files/fig.svg"].lower()
    manifest = fig["manifest.json"].replace(
        digest_of(fig["files/fig.svg"]).encode(), digest_of(new).encode()
    )
    yield (
        "manifest-rewritten",
        zipped(fig | {"files/fig.svg": new, "manifest.json": manifest}),
        "I6 member-changed",
    )


def resealed_first_commit(change):
    """A correctly sealed first commit whose last event was changed."""
    fig, key = members_of("fig.zip"), signing_key()
    lines, seals = fig["events.jsonl"].splitlines(), fig["seals.txt"].decode().splitlines()
    ledger, first, last, _ = seals[0].split()
    at = [event_id(line) for line in lines].index(last)
    lines[at] = change(lines[at])
    last = event_id(lines[at])
    seals[0] = f"{ledger} {first} {last} {b64(key.sign(seal_message(ledger, first, last)))}"
    return zipped(
        fig
        | {"events.jsonl": b"\n".join([*lines, b""]), "seals.txt": "\n".join([*seals, ""]).encode()}
    )


def commits():
    def setting(**fields):
        return resealed_first_commit(lambda line: compact(json.loads(line) | fields))

    yield (
        "repeated-key",
        resealed_first_commit(lambda x: x.replace(b'"v":1', b'"v":1,"v":1')),
        "I3 event-malformed",
    )
    yield (
        "repeated-key-in-body",
        resealed_first_commit(lambda x: x.replace(b'"path":', b'"path":"x","path":')),
        "I3 event-malformed",
    )
    yield "unknown-field", setting(extra=1), "I3 event-malformed"
    yield "impossible-time", setting(time="2027-02-30T00:00:00.000000Z"), "I3 event-malformed"
    yield "inner-link-broken", setting(prev="0" * 64), "I4 broken-chain"
    yield "two-signers-in-a-commit", setting(signer=STRANGER.signer), "I4 mixed-commit"
    yield (
        "link-between-commits-broken",
        resealed_first_commit(lambda x: x.replace(b"declared", b"traced")),
        "I4 broken-chain",
    )


def _drop_step(forgery, name):
    stream = next(e["stream"] for e in forgery.events if e["body"].get("name") == name)
    forgery.events = [event for event in forgery.events if event["stream"] != stream]


def _point_at_own_start(forgery):
    forgery.bodies("step.read")[1]["inputs"][0]["producers"][0]["event"] = forgery.events[0]["id"]


def _repeat_last(forgery, **fields):
    last = forgery.events[-1]
    forgery.events.append(last | {"pos": last["pos"] + 1, "id": "none"} | fields)


def _swap_subject(forgery):
    forgery.content[f"objects/{digest_of(forgery.content['files/fig.svg'])[7:]}"] = forgery.content[
        "files/fig.svg"
    ]
    forgery.content["files/fig.svg"] = forgery.content["files/raw.csv"]


def _drop_listing(forgery):
    forgery.content = {
        name: data for name, data in forgery.content.items() if "objects/" not in name
    }


def _fake_handover(forgery):
    forgery.content["handovers.txt"] = (
        f"{STRANGER.signer} {signing_key().signer} {b64(bytes(64))} {b64(bytes(64))}\n".encode()
    )


def _no_subject(forgery):
    forgery.subjects = []


FORGERIES = [
    ("event-skipped", "fig", lambda f: f.events.pop(1), "I5 stream-gap"),
    ("stream-reopened", "fig", _repeat_last, "I5 stream-reopened"),
    ("later-format", "fig", lambda f: f.export["body"].update(format=2), "I6 unknown-format"),
    ("not-whole", "fig", lambda f: f.export["body"].update(whole=99), "I6 not-whole"),
    ("stray-member-listed", "fig", lambda f: f.content.update({"run.sh": b"x"}), "I10 member-malformed"),
    ("hand-over-unsigned", "fig", _fake_handover, "I11 bad-handover"),
    ("timestamp-removed", "fig", lambda f: f.export["body"].update(timestamped=True), "I10 member-missing"),
    ("path-leaves-project", "fig", lambda f: f.bodies("step.wrote")[0]["outputs"][0].update(path="../x"), "I3 event-malformed"),
    ("path-empty", "fig", lambda f: f.bodies("step.started")[0].update(stdin=""), "I3 event-malformed"),
    ("unknown-type", "fig", lambda f: f.events[1].update(type="step.audited"), "C1 unknown-event"),
    ("unknown-version", "fig", lambda f: f.events[1].update(v=2), "C1 unknown-event"),
    ("ancestor-dropped", "fig", lambda f: _drop_step(f, "clean"), "C2 dangling-reference"),
    ("listing-dropped", "folder", _drop_listing, "C2 bad-listing"),
    ("exit-3-called-success", "failed", lambda f: f.bodies("step.finished")[0].update(status="succeeded"), "C3 false-success"),
    ("signal-called-success", "fig", lambda f: f.bodies("step.finished")[0].update(signal="SIGKILL"), "C3 false-success"),
    ("promise-unkept", "fig", lambda f: f.bodies("step.started")[0].update(promised=["model.pt"]), "C3 false-success"),
    ("started-twice", "fig", lambda f: f.events[1].update(type="step.started", body=f.events[0]["body"]), "C3 step-malformed"),
    ("producer-is-no-output", "fig", _point_at_own_start, "C4 wrong-producer"),
    ("producer-made-other-bytes", "fig", lambda f: f.bodies("step.read")[1]["inputs"][0].update(digest=OTHER), "C4 wrong-producer"),
    ("subject-never-made", "fig", lambda f: f.subjects[0]["artifact"].update(digest=OTHER), "C5 subject-unrecorded"),
    ("subject-without-events", "fig", lambda f: f.subjects[0].update(events=[]), "C5 subject-unrecorded"),
    ("subject-renamed", "fig", lambda f: f.subjects[0].update(name="other.svg"), "C5 subject-unrecorded"),
    ("latest-version-hidden", "all", lambda f: f.subjects.pop(0), "C5 subject-left-out"),
    ("older-version-delivered", "all", lambda f: f.subjects.append(f.subjects[0]), "C5 subject-left-out"),
    ("subject-swapped", "fig", _swap_subject, "C6 member-unrecorded"),
    ("file-smuggled", "fig", lambda f: f.content.update({"files/run.sh": b"x"}), "C6 member-unrecorded"),
    ("object-smuggled", "fig", lambda f: f.content.update({f"objects/{OTHER[7:]}": b"other"}), "C6 member-unrecorded"),
    ("input-dropped-silently", "fig", lambda f: f.content.pop("files/raw.csv"), "C6 content-unaccounted"),
    ("size-misstated", "fig", lambda f: f.bodies("step.read")[0]["inputs"][0].update(size=1), "C6 wrong-size"),
    ("sha256-misstated", "fig", lambda f: f.bodies("step.read")[0]["inputs"][0].update(sha256="0" * 64), "C6 wrong-sha256"),
    ("record-renamed", "step", lambda f: f.subjects[0].update(name="step security-audit"), "C5 subject-unrecorded"),
    ("step-posing-as-a-baseline", "step", lambda f: f.subjects[0].update(name="baseline plot"), "C5 subject-unrecorded"),
    ("no-subject", "fig", _no_subject, "O1 no-subject"),
    ("step-still-open", "fig", lambda f: f.events.pop(), "O2 open-stream"),
]  # fmt: skip


def forgeries():
    for name, source, edit, expected in FORGERIES:
        forgery = Forgery(f"{source}.zip")
        edit(forgery)
        yield name, zipped(forgery.members(signing_key())), expected
    forgery = Forgery("fig.zip")
    old, new = forgery.content["files/fig.svg"], forgery.content["files/fig.svg"].lower()
    forgery.content["files/fig.svg"] = new
    for artifact in (
        forgery.bodies("step.wrote")[-1]["outputs"][0],
        forgery.subjects[0]["artifact"],
    ):
        assert artifact["digest"] == digest_of(old)
        artifact["digest"] = digest_of(new)
    yield "all-digests-recomputed", zipped(forgery.members(STRANGER)), "T1 unknown-signer"
    stamped = Forgery("fig.zip")
    stamped.export["body"]["timestamped"] = True
    members = stamped.members(signing_key()) | {
        "timestamp.tsr": b"x",
        "timestamp.sig": b64(bytes(64)).encode(),
    }
    yield "timestamp-replaced", zipped(members), "I12 bad-timestamp-seal"
    export = event_id(members["events.jsonl"].splitlines()[-1])
    seal = b64(signing_key().sign(timestamp_message(digest_of(b"x"), export)))
    yield "timestamp-sealed-and-unchecked", zipped(members | {"timestamp.sig": seal.encode()}), None


def handed_over():
    def to(*successors):
        old, forgery, lines = signing_key(), Forgery("fig.zip"), ""
        for new in successors:
            message = handover_message(old.signer, new.signer)
            lines += Handover(
                old.signer, new.signer, b64(old.sign(message)), b64(new.sign(message))
            ).line()
        forgery.content["handovers.txt"] = lines.encode()
        return zipped(forgery.members(successors[0]))

    yield "signed-by-a-successor", to(SigningKey()), None
    yield "two-successors", to(SigningKey(), SigningKey()), "T3 two-successors"


def outcomes():
    yield "failed-ancestor", Path("failed.zip").read_bytes(), "O3 step-failed"
    yield "input-changed", Path("changed.zip").read_bytes(), "O3 input-changed"
    yield "subject-content-absent", Path("absent.zip").read_bytes(), "O4 content-absent"


def across_ledgers():
    """A file is used here before the failed step that wrote it elsewhere is imported."""
    for name, script, inputs, expected in [
        ("made-by-a-failed-step-elsewhere", "seq 100 > made; exit 3", [], "O3 step-failed"),
        ("copied-by-a-failed-step-elsewhere", "cp used made; exit 3", ["used"], None),
    ]:
        numbers = "".join(f"{number}\n" for number in range(1, 101))
        for place in ("there", "here"):
            os.makedirs(f"{name}/{place}")
            stepseal.Project.at(f"{name}/{place}").close()
            Path(name, place, "used").write_text(numbers)
        with chdir(f"{name}/there"):
            shell(script, inputs, "made")
        with chdir(f"{name}/here"):
            shell("wc used > result", "used", "result")
            stepseal.import_evidence("../there")
            stepseal.export("result", "result.zip")
            data = Path("result.zip").read_bytes()
        yield name, data, expected


def cases():
    """Records in the working folder, with the key in STEPSEAL_HOME."""
    record()
    for family in (
        good,
        containers,
        sequences,
        proofs,
        commits,
        forgeries,
        handed_over,
        outcomes,
        across_ledgers,
    ):
        yield from family()
