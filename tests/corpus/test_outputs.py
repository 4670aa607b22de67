"""Reading scanners' output. Poutine's here is written after its documented form, not captured."""

import json

import pytest
from corpora import FILE, result, sarif
from msgspec import structs
from stepseal.corpus.adapters import adapter_for
from stepseal.verify.claims.scores.events import CaseScanned
from stepseal.verify.claims.scores.outputs import NotRunError, read_scan

POUTINE = {"name": "poutine", "semanticVersion": "1.1.6"}
GENERAL = structs.replace(
    adapter_for("zizmor").scanner, version="1.0", version_key=None, rules={"bad": "injection"}
)


def read(log, scanner=GENERAL, code=0):
    data = log if isinstance(log, bytes) else json.dumps(log).encode()
    scan = CaseScanned("AB-INJ-0001", "/tmp/a b", "exited", code)
    return read_scan(scanner, scan, data, {FILE, ".github/é +.yml"})


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        (f"./{FILE}", FILE),
        (f"/tmp/a b/{FILE}", FILE),
        (f"file:///tmp/a%20b/{FILE}", FILE),
        (f"file:/tmp/a%20b/{FILE}", FILE),
        (f"file://localhost/tmp/a%20b/{FILE}", FILE),
        (".github/%C3%A9%20+.yml", ".github/é +.yml"),
    ],
)
def test_paths_become_relative_to_the_case(uri, path):
    assert [finding.file for finding in read(sarif(result(uri=uri)))[0]] == [path]


def test_rule_and_place_are_found_where_sarif_allows():
    found = result(rule=None) | {"rule": {"id": "bad"}}
    found["locations"] = [
        {"logicalLocations": []},
        *found["locations"],
        *result(line=3)["locations"],
    ]
    (finding,), _ = read(b"\xef\xbb\xbf" + json.dumps(sarif(found)).encode())
    assert (finding.rule_id, finding.line) == ("bad", 10)


def test_what_is_not_scored_is_listed():
    log = sarif(
        result("other", "elsewhere"), result(line=0), {"ruleId": "bad"}, result(kind="pass")
    )
    findings, unscored = read(log)
    assert findings == []
    assert [each.why for each in unscored] == ["unmapped", "no-location", "no-location", "passed"]


@pytest.mark.parametrize(
    ("log", "code"),
    [
        (b"", "unreadable-output"),
        (b"\xff", "unreadable-output"),
        (b"[" * 100_000, "unreadable-output"),
        (json.dumps(sarif(result())).encode()[:-1] + b', "runs": []}', "unreadable-output"),
        ({"runs": []}, "unreadable-output"),
        (sarif(results=None), "unreadable-output"),
        (sarif(invocations=[{"executionSuccessful": False}]), "scanner-failed"),
        *(
            (
                sarif(invocations=[{f"tool{kind}Notifications": [{"level": "error"}]}]),
                "scanner-failed",
            )
            for kind in ("Execution", "Configuration")
        ),
        (sarif(driver={"name": "toy", "version": "1.1"}), "wrong-version"),
        (sarif(result(uri="case.yaml")), "foreign-path"),
        (sarif(result(uri=f"/tmp/a b/../c/{FILE}")), "foreign-path"),
        (sarif(result(uri=f"file://example.org/tmp/a b/{FILE}")), "foreign-path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_doubtful_output_is_never_clean(log, code):
    with pytest.raises(NotRunError) as caught:
        read(log)
    assert caught.value.code == code


def test_zizmor_must_state_its_version():
    with pytest.raises(NotRunError, match=r"version unknown, not 1\.30\.1"):
        read(sarif(driver={"name": "zizmor"}), adapter_for("zizmor").scanner)


def test_poutine_s_documented_output():
    scanner = adapter_for("poutine").scanner
    rules = ["injection", "job_all_secrets", "untrusted_checkout_exec", "debug_enabled"]
    findings, unscored = read(sarif(*map(result, rules), driver=POUTINE), scanner)
    assert [finding.weakness_class for finding in findings] == [
        "injection", "secrets-exposure", "privileged-trigger",
    ]  # fmt: skip
    assert [each.rule_id for each in unscored] == ["debug_enabled"]
    clean = sarif(driver=POUTINE)
    assert read(clean, scanner) == ([], [])
    for log, code, reason in [
        (clean, 1, "status 1"),
        (clean | {"version": "2.0.0"}, 0, "one run by poutine"),
        (clean | {"runs": clean["runs"] * 2}, 0, "one run by poutine"),
        (sarif(driver=POUTINE | {"name": "other"}), 0, "one run by poutine"),
        (sarif(driver=POUTINE | {"semanticVersion": "1.1.5"}), 0, "version 1.1.5"),
    ]:
        with pytest.raises(NotRunError, match=reason):
            read(log, scanner, code)


def test_actionlint_s_expressions_count_only_when_untrusted():
    scanner = adapter_for("actionlint").scanner
    lints = [
        {"kind": kind, "message": message, "filepath": FILE, "line": 3}
        for kind, message in [
            ("expression", '"github.head_ref" is potentially untrusted. avoid using it'),
            ("expression", 'property "x" is potentially untrusted. is not defined'),
            ("permissions", "unknown permission scope"),
        ]
    ]
    findings, unscored = read(lints, scanner, 1)
    assert [finding.rule_id for finding in findings] == ["actionlint/expression:untrusted-input"]
    assert len(unscored) == 2
    assert read(b"null\n", scanner) == ([], [])
    with pytest.raises(NotRunError, match="status 1 and reported nothing"):
        read(b"[]", scanner, 1)
