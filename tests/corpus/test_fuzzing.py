"""Every parser either reads its input or refuses it in words. Seeded; SOAK=1 runs far more."""

from contextlib import suppress

import pytest
from corpora import FILE, WORKFLOW, result, sarif, toy_scanner
from mangling import mutated, mutated_json, outcomes_of
from stepseal.corpus.adapters import adapter_for
from stepseal.corpus.loading import SHIPPED, load
from stepseal.verify.claims.scores.cases import read_corpus
from stepseal.verify.claims.scores.events import CaseScanned
from stepseal.verify.claims.scores.findings import read_findings
from stepseal.verify.claims.scores.outputs import NotRunError, read_scan
from stepseal.verify.claims.scores.regions import Regions
from stepseal.verify.errors import BadInput
from stepseal.verify.listing import Entry


def test_cases():
    cases = list(load(SHIPPED).corpus.cases.values())

    def attempt(rng):
        case = rng.choice(cases)
        victim = rng.choice(sorted(case.files))
        files = case.files | {victim: mutated(rng, case.files[victim])}
        entries = [Entry(f"{case.about.id}/{path}", path) for path in sorted(files)]
        corpus = read_corpus(entries, files.get)
        assert bool(corpus.cases) != bool(corpus.problems)
        return bool(corpus.cases)

    assert outcomes_of(attempt, 5) == {True, False}


def test_regions():
    def attempt(rng):
        regions = Regions(mutated(rng, WORKFLOW.encode()).decode(errors="replace"))
        one, other = rng.randint(1, 25), rng.randint(1, 25)
        assert regions.together(1, 1)
        assert regions.together(one, other) == regions.together(other, one)
        return regions.together(one, other)

    assert outcomes_of(attempt) == {True, False}


@pytest.mark.parametrize("tool", ["zizmor", "poutine", "actionlint"])
def test_scanner_output(tool):
    scanner = adapter_for(tool).scanner
    driver = {"name": tool, "version": scanner.version, "semanticVersion": scanner.version}
    invocation = {"toolExecutionNotifications": [{"level": "note"}]}
    log = sarif(result(next(iter(scanner.rules))), driver=driver, invocations=[invocation])
    if tool == "actionlint":
        log = [{"kind": "if-cond", "message": "m", "filepath": FILE, "line": 3}]
    scan = CaseScanned("AB-INJ-0001", "/tmp/x", "exited", 0)

    def attempt(rng):
        try:
            findings, _ = read_scan(scanner, scan, mutated_json(rng, log), {FILE})
        except NotRunError as error:
            return error.code
        assert all(each.file == FILE and 0 < each.line < 2**53 for each in findings)
        return len(findings)

    assert outcomes_of(attempt, 25) >= {0, 1, "unreadable-output", "foreign-path"}


def test_findings_files():
    finding = {"case_id": "AB-INJ-0001", "weakness_class": "injection", "file": FILE, "line": 1}
    plain = {"tool": "t", "version": "1", "scope": ["injection"], "cases_run": ["AB-INJ-0001"]}

    def attempt(rng):
        with suppress(BadInput):
            found = read_findings(mutated_json(rng, plain | {"findings": [finding]}), "f")
            assert all(each.case_id in found.cases_run and each.line > 0 for each in found.findings)
            return True

    assert outcomes_of(attempt) == {True, None}


def test_rule_maps(tmp_path):
    path = tmp_path / toy_scanner(tmp_path, 'accept = [0, 1]\nprobe = ["./toy", "-V"]')
    original = path.read_bytes()

    def attempt(rng):
        path.write_bytes(mutated(rng, original))
        with suppress(BadInput):
            return bool(adapter_for("sarif", {"map": str(path)}).scanner.rules)

    assert outcomes_of(attempt, 3) == {True, None}
