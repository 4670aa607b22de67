"""Each format, read by an independent implementation of it."""

import base64
import hashlib
import json
import os
from collections import Counter
from pathlib import Path

import pytest
import stepseal
from chains import record_chain
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from forging import members_of, write_zip
from google.protobuf.json_format import ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import resource_descriptor, statement, statement_pb2
from prov import model
from rocrate.rocrate import ROCrate
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey
from stepseal.ledger.formats.intoto import FOLDER, PROVENANCE, UNSUCCESSFUL, pae
from stepseal.verify.claims.steps import (
    Input,
    Output,
    StepFinished,
    StepRead,
    StepStarted,
    StepWrote,
)
from stepseal.verify.errors import Refusal
from stepseal.verify.events import Artifact
from stepseal.verify.keys import ssh_line

ODD = "parts/a b%20#é?.txt"
STEPS = {"split", "join", "sum", "check"}
READS = {
    ("raw.txt", "split"), (ODD, "join"), ("parts/two.txt", "join"),
    ("all.txt", "sum"), ("sum.txt", "check"),
}  # fmt: skip
WRITES = {("split", ODD), ("split", "parts/two.txt"), ("join", "all.txt"), ("sum", "sum.txt")}
EDGES = {("split", "join"), ("join", "sum"), ("sum", "check")}


def make(name, inputs, files, outputs=None):
    with stepseal.step(name, inputs=inputs, outputs=outputs or list(files)):
        for path, text in files.items():
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_text(text)


@pytest.fixture
def pipeline(project):
    Path("raw.txt").write_text("raw")
    make("split", ["raw.txt"], {ODD: "one", "parts/two.txt": "two"}, ["parts"])
    make("join", ["parts"], {"all.txt": "onetwo"})
    make("sum", ["all.txt"], {"sum.txt": "3"})
    make("unrelated", ["raw.txt"], {"other.txt": "other"})
    make("check", ["sum.txt"], {})
    return lambda kind, to: stepseal.export(["sum.txt"], to, steps=["check"], format=kind)


def statements(path, key_line):
    """Each step's statement by its name, once the signature and the shape have been checked.

    A folder among its dependencies is replaced by the files that the folder's statement lists.
    """
    found, folders = {}, {}
    for line in Path(path).read_text().splitlines():
        envelope = Envelope.from_dict(json.loads(line))
        (keyid,) = envelope.signatures
        envelope.verify([SSlibKey.from_crypto(load_ssh_public_key(key_line.encode()), keyid)], 1)
        body = json.loads(envelope.payload)
        statement.Statement.copy_from_pb(ParseDict(body, statement_pb2.Statement())).validate()
        if body["predicateType"] == FOLDER:
            (subject,), files = body["subject"], body["predicate"]["files"]
            spelled = json.dumps(files, separators=(",", ":"), ensure_ascii=False).encode()
            assert hashlib.sha256(spelled).hexdigest() == subject["digest"]["sha256"]
            assert subject["uri"] not in folders
            folders[subject["uri"]] = files
            continue
        if body["predicateType"] == PROVENANCE:
            parsed = ParseDict(body["predicate"], Provenance())
            for each in parsed.build_definition.resolved_dependencies:
                resource_descriptor.ResourceDescriptor.copy_from_pb(each).validate()
        body |= body["predicate"]["buildDefinition"]
        body["resolvedDependencies"] = [
            file
            for each in body["resolvedDependencies"]
            for file in folders.get(each.get("uri"), [each])
        ]
        found[body["externalParameters"]["name"]] = body
    return found


def own_statements(project, path="s.jsonl"):
    return statements(path, ssh_line(project.ledger.key.signer))


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def assert_same_graph(reads, writes, label=lambda file: file):
    assert {(label(file), step) for file, step in reads} == READS
    assert {(step, label(file)) for step, file in writes} == WRITES
    assert {(a, b) for a, made in writes for read, b in reads if made == read} == EDGES


def test_the_published_dsse_vector(shared_data):
    vector = json.loads((shared_data / "vectors/dsse/hello-world.json").read_text())
    payload = base64.b64decode(vector["envelope"]["payload"])
    assert pae(vector["envelope"]["payloadType"], payload).decode() == vector["pae"]


def test_in_toto_has_the_steps_the_edges_and_true_digests(project, pipeline):
    pipeline("in-toto", "s.jsonl")
    found = own_statements(project)
    assert set(found) == STEPS
    assert {each["predicateType"] for each in found.values()} == {PROVENANCE}
    assert found.pop("check")["subject"][0]["name"].startswith("urn:stepseal:step:")

    def files(side, among):
        return [((f["name"], f["digest"]["sha256"]), n) for n in among for f in among[n][side]]

    reads = files("resolvedDependencies", own_statements(project))
    writes = files("subject", found)
    assert all(sha256(path) == digest for (path, digest), _ in reads + writes)
    assert_same_graph(reads, [pair[::-1] for pair in writes], lambda file: file[0])

    envelope = json.loads(Path("s.jsonl").read_text().splitlines()[0])
    altered = base64.b64decode(envelope["payload"]).replace(b"split", b"spilt")
    Path("s.jsonl").write_text(
        json.dumps(envelope | {"payload": base64.b64encode(altered).decode()})
    )
    with pytest.raises(VerificationError):
        own_statements(project)


def read_prov(path):
    document = model.ProvDocument.deserialize(path, format="json")
    labels = {r.identifier: str(r.label) for r in document.get_records(model.ProvElement)}
    members = {}
    for record in document.get_records(model.ProvMembership):
        members.setdefault(record.args[0], []).append(record.args[1])
    used = [record.args[:2] for record in document.get_records(model.ProvUsage)]
    reads = [(file, labels[step]) for step, each in used for file in members.get(each, [each])]
    writes = [(labels[r.args[1]], r.args[0]) for r in document.get_records(model.ProvGeneration)]
    return document, labels, reads, writes


def test_prov_has_the_steps_and_the_edges(pipeline):
    pipeline("prov", "p.json")
    document, labels, reads, writes = read_prov("p.json")
    activities = list(document.get_records(model.ProvActivity))
    assert {str(each.label) for each in activities} == STEPS
    assert all(each.get_startTime() <= each.get_endTime() for each in activities)
    assert_same_graph(reads, writes, labels.get)


def test_prov_follows_a_moved_file_and_generates_each_entity_once(project):
    Path("seed").touch()
    make("first", ["seed"], {"a.txt": "x" * 99})
    make("again", ["seed"], {"a.txt": "x" * 99})
    os.rename("a.txt", "b.txt")
    make("use", ["b.txt"], {"c.txt": "c"})
    stepseal.export([], "p.json", everything=True, format="prov")
    _, _, reads, writes = read_prov("p.json")
    assert list(Counter(file for _, file in writes).values()) == [1, 1, 1]
    assert [(a, b) for a, made in writes for read, b in reads if made == read] == [("again", "use")]


def test_a_crate_has_the_steps_and_the_edges_and_is_a_bundle(pipeline):
    pipeline("ro-crate", "c.zip")
    assert stepseal.verify_bundle("c.zip").ok
    crate = ROCrate("c.zip")
    assert crate.root_dataset["conformsTo"].id == "https://w3id.org/ro/wfrun/process/0.5"
    actions = crate.get_by_type("CreateAction")
    assert {action["name"] for action in actions} == STEPS
    assert all(action["instrument"].type == "SoftwareApplication" for action in actions)
    used = [(each, action["name"]) for action in actions for each in action.get("object", [])]
    reads = [(file, step) for each, step in used for file in each.get("hasPart", [each])]
    writes = [(action["name"], file) for action in actions for file in action.get("result", [])]
    assert_same_graph(reads, writes, lambda file: file["name"])
    assert all(Path(f.source).read_bytes() == Path(f["name"]).read_bytes() for f, _ in reads)

    members = members_of("c.zip")
    members["ro-crate-metadata.json"] = members["ro-crate-metadata.json"].replace(
        b"split", b"spilt"
    )
    problems = stepseal.verify_bundle(write_zip("d.zip", members)).problems
    assert [problem.where for problem in problems] == ["ro-crate-metadata.json"]


@pytest.mark.parametrize("kind", ["in-toto", "prov", "ro-crate"])
def test_a_folder_that_many_steps_read_is_described_once(project, kind):
    make("fill", [], {f"data/{n}": str(n) for n in range(200)}, ["data"])

    def size_with(readers):
        for n in readers:
            make(f"read {n}", ["data"], {f"out/{n}": f"out {n}"})
        stepseal.export([], "x", everything=True, format=kind)
        if kind == "ro-crate":
            return len(members_of("x")["ro-crate-metadata.json"])
        return os.path.getsize("x")

    one = size_with([0])
    assert size_with(range(1, 11)) < 1.4 * one


def test_equal_folders_keep_their_own_makers(project):
    Path("seed").touch()
    for n in "12":
        make(f"fill {n}", ["seed"], {"data/a": "a"}, ["data"])
        make(f"read {n}", ["data"], {f"out{n}": n})
    stepseal.export([], "p.json", everything=True, format="prov")
    _, _, reads, writes = read_prov("p.json")
    edges = {(a, b) for a, made in writes for read, b in reads if made == read}
    assert edges == {("fill 1", "read 1"), ("fill 2", "read 2")}


def test_a_crate_describes_what_was_left_out_without_listing_it(pipeline):
    stepseal.export(["sum.txt"], "c.zip", excluding=["raw.txt"], format="ro-crate")
    crate = ROCrate("c.zip")
    assert all(Path(each.source).is_file() for each in crate.data_entities)
    (raw,) = [each for each in crate.get_entities() if each.get("name") == "raw.txt"]
    assert raw["description"] == "Not included." and raw not in crate.data_entities


def test_failed_and_open_steps_are_never_a_success(project):
    last = record_chain(project, 2, failing=[1])
    project.ledger.append([StepStarted("open", "command", detached=True)])
    for kind, name in (("in-toto", "s.jsonl"), ("ro-crate", "c.zip")):
        stepseal.export([last], name, steps=["open"], format=kind)
    found = own_statements(project)
    assert found["round 0"]["predicateType"] == PROVENANCE
    for name in ("round 1", "open"):
        assert found[name]["predicateType"] == UNSUCCESSFUL
        assert sha256(last) not in json.dumps(found[name]["subject"])
    actions = ROCrate("c.zip").get_by_type("CreateAction")
    assert {a["name"]: a["actionStatus"].removeprefix("http://schema.org/") for a in actions} == {
        "round 0": "CompletedActionStatus",
        "round 1": "FailedActionStatus",
        "open": "ActiveActionStatus",
    }


def test_sha256_comes_only_from_content_that_matches_the_record(alice):
    big = alice.write("big.bin", os.urandom(3 << 20))
    alice("run --no-keep -n head -i big.bin -o out.bin -- sh -c 'head -c 99 big.bin > out.bin'")

    def digests():
        told = alice("export out.bin --format in-toto -o s.jsonl").stderr
        found = statements(alice.folder / "s.jsonl", alice.key)
        return found["head"]["resolvedDependencies"][0]["digest"], told

    assert digests()[0]["sha256"] == sha256(big)
    big.write_bytes(os.urandom(3 << 20))
    digest, told = digests()
    assert list(digest) == ["blake3"] and "no SHA-256" in told and "big.bin" in told

    earlier = sha256(alice.folder / "s.jsonl")
    (alice.folder / "out.bin").unlink()
    refused = alice("export out.bin --format in-toto -o s.jsonl", status=1)
    assert "needs the SHA-256 of out.bin" in refused.stderr
    assert sha256(alice.folder / "s.jsonl") == earlier


def test_another_signers_step_is_signed_only_as_relayed(alice, bob):
    alice("run -n theirs -o a.txt -- sh -c 'seq 50 > a.txt'")
    alice("export a.txt -o", bob.folder / "a.zip")
    bob("import a.zip --key", alice.key)
    bob("restore a.txt")
    bob("run -n mine -i a.txt -o b.txt -- sh -c 'rev a.txt > b.txt'")
    assert "as relayed" in bob("export b.txt --format in-toto -o s.jsonl").stderr
    found = statements(bob.folder / "s.jsonl", bob.key)
    theirs, mine = found["theirs"], found["mine"]
    assert theirs["buildType"] == "urn:stepseal:relayed-step:v1"
    assert mine["buildType"] == "urn:stepseal:step:v1"
    assert theirs["internalParameters"]["relayedBy"] == mine["internalParameters"]["recordedBy"]
    builders = {each["predicate"]["runDetails"]["builder"]["id"] for each in (theirs, mine)}
    assert len(builders) == 2


@pytest.mark.parametrize("kind", ["in-toto", "prov"])
def test_credentials_dry_runs_and_other_peoples_files(project, monkeypatch, kind):
    project.ledger.append([StepStarted("login", "command", ["go", "plain-words-1"], detached=True)])
    Path("notes.txt").write_text("mine")
    options = {"steps": ["login"], "format": kind}
    assert stepseal.export([], None, **options).steps == 1
    with pytest.raises(Refusal, match=f"no earlier {kind} export"):
        stepseal.export([], "notes.txt", **options)
    monkeypatch.setenv("MY_API_KEY", "plain-words-1")
    for target in (None, "out.json"):
        with pytest.raises(Refusal, match="MY_API_KEY"):
            stepseal.export([], target, **options)
    assert sorted(os.listdir()) == [".stepseal", "notes.txt"]
    assert Path("notes.txt").read_text() == "mine"


def record(project, name, status="succeeded", inputs=(), uncertain=False, **started):
    """A step that writes the file `name`. Returns that file as an input of a later step."""
    Path(name).write_text(name)
    file = Artifact(name, project.ledger.content.put(name.encode()), len(name), kept=True)
    events = project.ledger.append([
        StepStarted(name, "cell", **started), StepRead(list(inputs)),
        StepWrote([Output.of(file, "traced", uncertain=uncertain)]), StepFinished(status, "traced"),
    ])  # fmt: skip
    return Input.of(file, "traced", [events[2].ref])


@pytest.mark.parametrize(
    ("link", "passes"), [("inputs", False), ("uses", False), ("after", True), ("far", False)]
)
def test_in_toto_gives_provenance_just_where_verify_says_yes(project, link, passes):
    failed = record(project, "failed", "failed")
    if link == "far":
        record(project, "last", after=record(project, "middle", inputs=[failed]).producers)
    else:
        record(project, "last", **{link: [failed] if link == "inputs" else failed.producers})
    stepseal.export(["last"], "b.zip")
    stepseal.export(["last"], "s.jsonl", format="in-toto")
    last = own_statements(project)["last"]
    assert stepseal.verify_bundle("b.zip").ok == passes
    assert (last["predicateType"] == PROVENANCE) == passes
    assert (sha256("last") in json.dumps(last["subject"])) == passes
    assert ("it rests on step 'failed'" in str(last["predicate"].get("faults"))) != passes


def test_a_file_that_something_else_may_have_written_is_never_plainly_the_steps(project):
    record(project, "shared", uncertain=True)
    for kind, name in (("in-toto", "s.jsonl"), ("prov", "p.json"), ("ro-crate", "c.zip")):
        stepseal.export(["shared"], name, format=kind)
    found = own_statements(project)["shared"]
    assert sha256("shared") not in json.dumps(found["subject"])
    assert found["internalParameters"]["uncertainOutputs"] == ["shared"]
    (generation,) = read_prov("p.json")[0].get_records(model.ProvGeneration)
    assert generation.get_attribute("stepseal:uncertain") == {True}
    (action,) = ROCrate("c.zip").get_by_type("CreateAction")
    assert "something else may have written shared" in action["disambiguatingDescription"]


def test_in_toto_names_a_subject_without_provenance_and_an_accepted_exit(alice):
    alice.write("old.txt", "old")
    alice("run -n lax --accept-exit 1 -o old.txt new.txt -- sh -c 'date >new.txt; false'", status=1)
    told = alice("export old.txt new.txt --format in-toto -o s.jsonl").stderr
    assert "no passing step surely wrote them: old.txt." in told
    lax = statements(alice.folder / "s.jsonl", alice.key)["lax"]
    assert 1 in lax["externalParameters"]["acceptExit"]


def test_in_toto_replaces_its_own_export_and_not_another_tools(pipeline):
    pipeline("in-toto", "s.jsonl")
    pipeline("in-toto", "s.jsonl")
    theirs = '{"payloadType":"application/vnd.in-toto+json","payload":"e30=","signatures":[]}\n'
    Path("s.jsonl").write_text(theirs)
    with pytest.raises(Refusal, match="no earlier in-toto export"):
        pipeline("in-toto", "s.jsonl")
    assert Path("s.jsonl").read_text() == theirs


def test_a_crate_does_not_call_a_listing_by_its_folders_name(pipeline):
    pipeline("ro-crate", "c.zip")
    names = {each["name"] for each in ROCrate("c.zip").data_entities}
    assert "The listing of parts/" in names and "parts" not in names
