"""What users stored in format 1 opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import stepseal
from forging import members_of
from samples import untar
from stepseal.verify import values
from stepseal.verify.claims import FAMILIES
from stepseal.verify.events import _TYPES, Event, Stream, body_type, family_of

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SIGNER = FIXTURES / "conformance/signer.pub"
FEATURES = json.loads((FIXTURES / "format-1/features.json").read_text())


def test_the_conformance_set(tmp_path, monkeypatch):
    expected = json.loads((FIXTURES / "conformance/expected.json").read_text())
    untar(FIXTURES / "conformance/bundles.tar.xz", tmp_path)
    found = {}
    for name in expected:
        monkeypatch.setenv("STEPSEAL_HOME", str(tmp_path / f"{name}.home"))
        found[name] = stepseal.verify_bundle(tmp_path / name, SIGNER).exit_status
    assert found == {name: case["exit"] for name, case in expected.items()}
    assert len(found) >= 100


def test_a_bundle_a_store_and_a_baseline_history(alice):
    old = FIXTURES / "format-1"
    assert alice.json("verify", old / "fig.zip", "--key", SIGNER)["steps"] == 2
    (alice.folder / ".stepseal/objects").mkdir(parents=True)
    shutil.copy(old / "ledger.db", alice.folder / ".stepseal")
    alice("audit")
    assert [step["name"] for step in alice.json("why fig.svg")["steps"]] == ["clean", "plot"]
    alice("restore fig.svg")
    alice("run -i fig.svg -o copy -- cp fig.svg copy")
    alice("export copy -o new.zip")
    assert alice.json("verify new.zip --key", SIGNER)["steps"] == 3
    alice.write(".approved/baselines/expected.jsonl", (old / "expected.jsonl").read_bytes())
    alice.write("expected.json", '{ "accuracy": 0.910 }\r\n')
    alice("baseline check")
    assert "First result" in alice("baseline log expected").stdout


def test_a_frozen_store_has_the_schema_of_a_new_one(project, features):
    sql = "SELECT sql FROM sqlite_master ORDER BY name"
    for store in [FIXTURES / "format-1", *features.glob("*/.stepseal")]:
        with closing(sqlite3.connect(f"{store.as_uri()}/ledger.db?immutable=1", uri=True)) as old:
            assert old.execute(sql).fetchall() == project.ledger.db.rows(sql)


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    untar(FIXTURES / "format-1/features.tar.xz", folder := tmp_path_factory.mktemp("features"))
    return folder


@pytest.mark.parametrize("name", FEATURES)
def test_a_features_store_and_its_bundle(features, name):
    expected, folder = FEATURES[name], features / name

    def judged(bundle):
        verdict = stepseal.verify_bundle(bundle, expected["keys"])
        return sorted(problem.code for problem in verdict.problems)

    assert judged(folder / "all.zip") == expected["outcome_problems"]
    with stepseal.Project.at(folder) as project:
        assert stepseal.audit(project=project).problems == []
        stepseal.export([], folder / "again.zip", everything=True, project=project)
    assert judged(folder / "again.zip") == expected["outcome_problems"]


def test_every_event_type_is_frozen_and_its_title_follows_from_the_page(features):
    frozen = set()
    for bundle in features.glob("*/all.zip"):
        for event in map(json.loads, members_of(bundle)["events.jsonl"].splitlines()):
            frozen.add((event["type"], event["v"]))
            body = values.typed(event["body"], body_type(event["type"], event["v"]))
            stream = Stream([Event("", "", 0, None, "", "", "", 0, event["type"], body)])
            kind = event["type"].partition(".")[0]
            assert stream.title == f"{kind} {event['body'].get('name', event['type'])}"
    for family in FAMILIES:
        family_of(family)
    assert frozen == set(_TYPES)
