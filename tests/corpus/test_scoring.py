import json
import os
import random
from itertools import product

import pytest
from actionsbench import cli as their_cli
from actionsbench import corpus as their_corpus
from actionsbench import regions as their_regions
from actionsbench import report as their_report
from actionsbench import scoring as their_scoring
from corpora import FILE, WORKFLOW, actionsbench_cases, write_case
from hypothesis import given
from hypothesis import strategies as st
from stepseal.corpus.loading import SHIPPED, load
from stepseal.corpus.results import describe, findings_in
from stepseal.verify.claims.scores.cases import Label
from stepseal.verify.claims.scores.classes import CLASSES
from stepseal.verify.claims.scores.comparing import differences
from stepseal.verify.claims.scores.findings import Finding, read_findings
from stepseal.verify.claims.scores.regions import Regions, lines_of
from stepseal.verify.claims.scores.scoring import pair, score, wilson
from stepseal.verify.errors import BadInput

FILES = 10_000 if os.environ.get("SOAK") else 700


def report(*found, cases=("AB-INJ-0001",), scope=("injection",), **more):
    findings = [
        {"case_id": case, "weakness_class": name, "file": FILE, "line": line}
        for case, name, line in found
    ]
    plain = {"tool": "t", "version": "1", "scope": scope, "cases_run": cases, "findings": findings}
    return read_findings(json.dumps(plain | more).encode(), "f.json")


def groups(text):
    regions, found = Regions(text), {}
    for line in range(1, len(lines_of(text)) + 1):
        first = next(other for other in range(1, line + 1) if regions.together(other, line))
        found.setdefault(first, []).append(line)
    return list(found.values())


@pytest.mark.parametrize("spelling", ["plain", "crlf", "separator"])
def test_regions_of_a_workflow(spelling):
    changes = {"plain": ("", ""), "crlf": ("\n", "\r\n"), "separator": ("One", "O\u2028n\x85e")}
    assert groups(WORKFLOW.replace(*changes[spelling])) == [
        [1], [2], [3, 4], [5], [6, 7, 8, 14], [9, 10, 11, 12], [13], [15, 16], [17], [18, 19],
    ]  # fmt: skip
    assert not Regions(WORKFLOW).together(19, 20)


def test_regions_of_other_files():
    action = "runs:\n  steps:\n    - run: a\n      shell: sh\n    - run: b\n  using: composite\n"
    assert groups(action) == [[1, 2, 6], [3, 4], [5]]
    aliased = "jobs:\n  a:\n    steps:\n      - &s\n        run: a\n      - *s\n"
    assert groups(aliased) == [[1], [2, 3], [4, 5], [6]]
    assert groups("- a\n- b\n") == groups("a: [\nb\n") == [[1], [2]]


def test_regions_are_actionsbench_s_on_every_file_of_both_corpora():
    for folder in (SHIPPED, actionsbench_cases()):
        for case in load(folder).corpus.cases.values():
            for text in map(bytes.decode, case.scanned.values()):
                ours, theirs = Regions(text), their_regions.RegionIndex.from_text(text)
                lines = range(1, len(text.splitlines()) + 1)
                named = {line: theirs.region(line) if theirs else line for line in lines}
                for one, other in product(lines, lines):
                    assert ours.together(one, other) == (named[one] == named[other])


def paired(label_lines, finding_lines, fits):
    labels = [Label("injection", FILE, line, "x") for line in label_lines]
    findings = [Finding("AB-INJ-0001", "injection", FILE, line) for line in finding_lines]
    return pair(labels, findings, lambda label, finding: fits(label.line, finding.line))


def most_pairs(labels, findings, fits):
    """By trying every assignment."""
    if not labels:
        return 0
    taking = (
        1 + most_pairs(labels[1:], findings[:at] + findings[at + 1 :], fits)
        for at, finding in enumerate(findings)
        if fits(labels[0], finding)
    )
    return max([most_pairs(labels[1:], findings, fits), *taking])


def test_greedy_would_be_wrong():
    assert len(paired([10, 9], [10, 11], lambda a, b: abs(a - b) <= 1).found) == 2


def test_the_farther_of_two_findings_is_the_leftover():
    assert [f.line for f in paired([10], [12, 11, 9], lambda a, b: True).extra] == [12, 9]


@pytest.mark.parametrize("seed", range(4))
def test_matching_is_maximum_on_any_graph_and_in_any_order(seed):
    rng = random.Random(seed)
    for _ in range(300):
        labels, findings = ([rng.randint(1, 7) for _ in range(rng.randint(0, 6))] for _ in "ab")
        edges = {edge for edge in product(range(8), repeat=2) if rng.random() < 0.3}

        def fits(*edge, edges=edges):
            return edge in edges

        tally = paired(labels, findings, fits)
        assert len(tally.found) == most_pairs(labels, findings, fits)
        assert len(tally.found) + len(tally.missed) == len(labels)
        assert len(tally.found) + len(tally.extra) == len(findings)
        rng.shuffle(labels), rng.shuffle(findings)
        assert len(paired(labels, findings, fits).found) == len(tally.found)


LINES = st.lists(st.integers(1, 30), max_size=12)


@given(LINES, LINES, st.integers(0, 5), st.integers(1, 30))
def test_more_tolerance_or_one_more_finding_never_loses_a_pair(labels, findings, tolerance, more):
    def pairs(findings, tolerance):
        return len(paired(labels, findings, lambda a, b: abs(a - b) <= tolerance).found)

    before = pairs(findings, tolerance)
    assert pairs(findings, tolerance + 1) >= before
    assert pairs([*findings, more], tolerance) - before in (0, 1)


def crowded_corpus(folder):
    """Many labels close together, which alone tell a maximum matching from a greedy one."""
    rng = random.Random(0)
    written = [n for n, line in enumerate(WORKFLOW.splitlines(), 1) if line.strip()]
    for number in range(20):
        labels = [(rng.choice(CLASSES[4:6]), rng.choice(written)) for _ in range(rng.randint(0, 9))]
        write_case(folder, number, labels)
    return folder


def random_findings(rng, corpus):
    cases = rng.sample(sorted(corpus.cases), rng.randint(0, 4))
    findings = []
    for case_id in cases:
        case = corpus.cases[case_id]
        for label in case.about.expected * 2 + [None] * rng.randint(0, 2):
            near = label and rng.random() < 0.8
            name = label.weakness_class if near else rng.choice(CLASSES)
            path = label.file if near else rng.choice([*case.scanned, "./" + FILE])
            line = max(1, label.line + rng.randint(-4, 4)) if near else rng.randint(1, 40)
            finding = {"case_id": case_id, "weakness_class": name, "file": path, "line": line}
            if rng.random() < 0.7:
                findings.append(finding | rng.choice([{}, {"rule_id": f"r{len(findings)}"}]))
    rng.shuffle(findings)
    scope = rng.sample(CLASSES, rng.randint(5, 10))
    return {"tool": "t", "version": "1", "scope": scope, "cases_run": cases, "findings": findings}


def without_our_additions(result):
    del result["corpus"]
    for row in result["classes"]:
        del row["precision_interval"], row["recall_interval"]
    return result


@pytest.mark.parametrize("which", ["theirs", "ours", "crowded"])
def test_random_findings_score_as_in_actionsbench(tmp_path, capsys, which):
    given = {"theirs": actionsbench_cases(), "ours": type(tmp_path)(SHIPPED)}
    folder = given.get(which) or crowded_corpus(tmp_path / "cases")
    corpus, cases = load(folder).corpus.require_sound(), their_corpus.require_valid_corpus(folder)
    rng, counted = random.Random(which), {"tp": 0, "fp": 0, "fn": 0, "uncovered": 0}
    for _ in range(FILES):
        plain = random_findings(rng, corpus)
        findings = read_findings(json.dumps(plain).encode(), "f.json")
        for matching, tolerance in (("region", None), ("line", rng.randint(0, 3))):
            theirs = their_scoring.score(
                cases, their_cli._report_from_json(plain),
                matching=matching, line_tolerance=tolerance or 0,
            )  # fmt: skip
            ours = describe(score(corpus, findings, matching, tolerance), "")
            assert without_our_additions(ours) == their_report.to_json(theirs), plain
            counted = {k: n + sum(row[k] for row in ours["classes"]) for k, n in counted.items()}
    assert min(counted.values()) > FILES / 10
    # Once more through their command, which the loop above leaves out for speed.
    (path := tmp_path / "f.json").write_text(json.dumps(plain))
    assert their_cli.main(["score", str(path), "--corpus", str(folder), "--format", "json"]) == 0
    scored = score(load(folder).corpus, findings_in(path))
    assert without_our_additions(describe(scored, "")) == json.loads(capsys.readouterr().out)


def test_a_case_that_did_not_run_adds_to_no_count(tmp_path):
    write_case(tmp_path, 1), write_case(tmp_path, 2, [("injection", 10), ("control-flow", 13)])
    table = score(load(tmp_path).corpus, report()).table
    assert (table.cases_scored, table.not_run) == (1, ["AB-INJ-0002"])
    row = table.classes[5]
    assert (row.fn, row.precision, row.recall, row.f1) == (1, None, 0, 0)
    assert table.classes[1].uncovered == 0


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"extra": 1}, "unknown field `extra`"),
        ({"tool": ""}, r"\$.tool"),
        ({"scope": ["injection"] * 2}, "`scope` repeats injection"),
        ({"cases": ["AB-INJ-0001"] * 2}, "`cases_run` repeats"),
        ({"cases": ["AB-INJ-0001\n"]}, r"\$.cases_run\[0\]"),
        ({"cases": []}, "not in `cases_run`"),
        ({"cases": ["AB-INJ-0001", "AB-INJ-0009"]}, "AB-INJ-0009, which is not in this corpus"),
    ],
)
def test_bad_findings(tmp_path, changes, reason):
    write_case(tmp_path)
    with pytest.raises(BadInput, match=reason):
        score(load(tmp_path).corpus, report(("AB-INJ-0001", "injection", 1), **changes))


def test_wilson_intervals_are_the_published_ones():
    # Newcombe (1998), "Two-sided confidence intervals for the single proportion", method 3.
    for counts, interval in {
        (81, 263): (0.2553, 0.3662), (15, 148): (0.0624, 0.1605),
        (0, 20): (0, 0.1611), (1, 29): (0.0061, 0.1718),
    }.items():  # fmt: skip
        assert wilson(*counts) == pytest.approx(interval, abs=5e-5)
    assert wilson(0, 0) is None and wilson(4, 4)[1] == 1


def test_comparison_case_by_case(tmp_path):
    ids = [write_case(tmp_path, number).name for number in range(6)]
    corpus = load(tmp_path).corpus

    def scored(lines, **more):
        found = [(i, "injection", n) for i, each in zip(ids, lines, strict=False) for n in each]
        return score(corpus, report(*found, cases=ids[: len(lines)], **more))

    first = scored([[10], [], [10], [], [2], [10]])
    second = scored([[9], [10], [10, 2], [10, 2], [3]])
    assert [(d.case_id, d.change, d.second.counts) for d in differences(first, second)] == [
        (ids[1], "better", "1/0/0"), (ids[2], "worse", "1/1/0"), (ids[3], "mixed", "1/1/0"),
        (ids[4], "mixed", "0/1/1"), (ids[5], "not comparable", "not run"),
    ]  # fmt: skip
    assert differences(first, first) == []
    assert differences(first, scored([[10]], scope=[]))[0].second.state == "out of scope"
