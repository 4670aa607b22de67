"""A dishonest sender signs a score that the evidence does not give."""

import json
import random

import pytest
import stepseal
from corpora import WORKFLOW, doing, toy_scanner, write_case
from forging import Forgery, members_of
from stepseal.corpus.loading import load
from stepseal.corpus.recording import record_score, run_scanner
from stepseal.ledger.report.sections.corpus import render
from stepseal.verify.digests import digest_of, hex_of


@pytest.fixture
def scan(project, tmp_path):
    write_case(tmp_path / "c", 1)
    write_case(tmp_path / "c", 2, [("injection", 13), ("control-flow", 17)])
    write_case(tmp_path / "c", 3, (), WORKFLOW.replace("echo one", "echo none"))
    config = {"map": toy_scanner(tmp_path)}
    return lambda **options: run_scanner(project, "sarif", config, corpus=tmp_path / "c", **options)


def exported(*recorded, **options):
    stepseal.export([], "score.zip", steps=[each.id for each in recorded], **options)
    return "score.zip"


def verdict_of(forgery, project):
    verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
    assert verdict.verdicts["intact"], verdict.problems
    return verdict.verdicts["claims"], {p.code for p in verdict.problems if p.check[0] != "T"}


def replace_content(forgery, body, key, change):
    old = body[key]
    data = json.dumps(change(json.loads(forgery.content.pop(f"objects/{hex_of(old)}")))).encode()
    forgery.content[f"objects/{hex_of(digest_of(data))}"] = data
    for event in forgery.events:
        if event["body"].get(key) == old:
            event["body"][key] = digest_of(data)


def test_an_honest_run_verifies_and_so_does_its_plain_copy(scan, project):
    bundle = exported(scan(), scan(matching="line", tolerance=3))
    assert stepseal.verify_bundle(bundle).ok
    assert verdict_of(Forgery(bundle), project) == (True, set())


def test_the_record_does_not_name_the_rule_maps_folder(scan, tmp_path):
    events = members_of(exported(scan()))["events.jsonl"].decode()
    assert "{here}/toy.py" in events and f"{tmp_path}/toy.py" not in events


def test_a_run_whose_output_passes_its_limit_is_abandoned(scan, project, monkeypatch):
    monkeypatch.setattr("stepseal.verify.claims.scores.runs.RUN_BYTES", 300)
    with pytest.raises(stepseal.BadInput, match="passes its limit"):
        scan()
    assert project.ledger.streams("corpus")[0].events[-1].type == "corpus.abandoned"
    assert stepseal.audit().ok


def test_a_bundle_with_over_a_gib_of_output_is_refused_quickly(scan, project, alice, tmp_path):
    for number in range(4, 66):
        write_case(tmp_path / "c", number)
    forgery = Forgery(exported(scan()))
    head = b'{"version": "2.1.0", "runs": [], "filler": ['
    output = (head + b"[]," * 5_000_000 + b"0]}").ljust(16 << 20)
    for body in forgery.bodies("corpus.scanned"):
        forgery.content.pop(f"objects/{hex_of(body['output'])}", None)
        body["output"] = digest_of(output)
    forgery.content[f"objects/{hex_of(digest_of(output))}"] = output
    forgery.write(alice.folder / "big.zip", project.ledger.key)
    done = alice.sh("ulimit -v 524288 -t 2; stepseal verify big.zip", status=1)
    assert "1 GiB in all" in done.stdout


def test_every_altered_cell_fails_claims(scan, project):
    bundle = exported(scan())
    numbers = ["tp", "fp", "fn", "precision", "recall", "f1", "uncovered", "out_of_scope_findings"]
    for at, key in [(at, key) for at in (1, 5) for key in [*numbers, "in_scope"]]:
        forgery = Forgery(bundle)
        row = forgery.bodies("corpus.scored")[0]["table"]["classes"][at]
        row[key] = not row[key] if key == "in_scope" else (row[key] or 0) + 1
        assert verdict_of(forgery, project) == (False, {"false-score"}), (at, key)
    for key, value in {
        "tool": "other", "version": "2", "configuration": "x", "cases_scored": 4, "classes": [],
        "not_run": ["AB-INJ-0001"], "matching": "line",
    }.items():  # fmt: skip
        forgery = Forgery(bundle)
        forgery.bodies("corpus.scored")[0]["table"][key] = value
        assert verdict_of(forgery, project) == (False, {"false-score"}), key


def test_the_message_names_the_count(scan, project):
    forgery = Forgery(exported(scan()))
    forgery.bodies("corpus.scored")[0]["table"]["classes"][5]["fp"] = 0
    verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
    assert verdict.exit_status == 1
    assert "injection fp is stated as 0, and comes out as 1" in verdict.problems[0].message


def test_findings_must_follow_from_the_raw_output(scan, project):
    bundle = exported(scan())
    forgery = Forgery(bundle)
    (scored,) = forgery.bodies("corpus.scored")
    replace_content(forgery, scored, "findings", lambda f: f | {"findings": f["findings"][:1]})
    assert verdict_of(forgery, project) == (False, {"false-findings"})
    forgery = Forgery(bundle)
    forgery.bodies("corpus.started")[0]["scanner"]["rules"]["bad"] = "control-flow"
    assert verdict_of(forgery, project) == (False, {"false-findings", "false-score"})


def test_a_failed_case_cannot_be_stated_clean(scan, project):
    forgery = Forgery(exported(scan()))
    forgery.bodies("corpus.scanned")[2]["ending"] = "timed_out"
    assert verdict_of(forgery, project) == (
        False,
        {"false-findings", "false-score", "cases-not-run"},
    )


def test_a_partial_run_is_true_and_does_not_pass(scan, tmp_path):
    chosen = scan(cases=["AB-INJ-0001"])
    write_case(tmp_path / "c", 4, (), doing("sys.exit(9)"))
    for recorded in (chosen, scan()):
        verdict = stepseal.verify_bundle(exported(recorded))
        assert (verdict.exit_status, [p.code for p in verdict.problems]) == (4, ["cases-not-run"])


@pytest.mark.parametrize("left_out", ["case.yaml", "*.output", "findings.json"])
def test_without_its_inputs_a_score_never_passes(scan, left_out):
    bundle = exported(scan(), excluding=[left_out])
    verdict = stepseal.verify_bundle(bundle)
    assert verdict.verdicts["claims"] is False
    assert "cannot-derive" in {problem.code for problem in verdict.problems}
    assert b"not derived" in members_of(bundle)["report.html"]


def test_no_other_order_of_events_passes(scan, project):
    bundle, rng = exported(scan()), random.Random(0)
    for _ in range(25):
        forgery = Forgery(bundle)
        *body, last = [e for e in forgery.events if e["type"].startswith("corpus.")]
        events = [*rng.choices(body, k=rng.randint(1, 5)), last]
        forgery.events = [e | {"pos": at} for at, e in enumerate(events)]
        forgery.subjects[0]["events"][0]["event"] = last["id"]
        is_whole = events[0] is body[0] and sorted(map(id, events[1:-1])) == sorted(
            map(id, body[1:])
        )
        claims, codes = verdict_of(forgery, project)
        assert claims == is_whole and (is_whole or codes & {"cannot-derive", "false-score"})


def test_findings_from_elsewhere_are_scored_as_a_claim(scan, project, tmp_path):
    run = scan()
    recorded = record_score(project, load(tmp_path / "c"), run.reading.findings, run.score)
    bundle = exported(recorded)
    assert stepseal.verify_bundle(bundle).ok
    assert b"only the scoring is derived" in members_of(bundle)["report.html"]
    forgery = Forgery(bundle)
    forgery.bodies("corpus.scored")[0]["table"]["classes"][5]["tp"] += 1
    assert verdict_of(forgery, project) == (False, {"false-score"})


def test_the_report_charts_compares_and_keeps_text_as_text(scan, project, tmp_path):
    first = scan(cases=["AB-INJ-0001"])
    hostile = (tmp_path / "toy.toml").read_text().replace('"toy"', '"<script>toy"', 1)
    (tmp_path / "toy.toml").write_text(hostile)
    second = scan()
    earlier, later = (render(project.ledger.stream(r.id), project.ledger) for r in (first, second))
    assert "2 not run" in earlier and "Compared with" not in earlier
    assert later.count("<circle") == 2 and "0.50 [0.09, 0.91]" in later
    assert "Compared with toy 1.0" in later and "<td>not run</td><td>0/1/1</td>" in later
    assert "<script>" not in later and "&lt;script&gt;toy" in later
    assert b"<circle" in members_of(exported(second))["report.html"]
