"""Whatever the parsers of workflows, tools and assistants are given, only our errors come out."""

import copy
import json
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stepseal import BadInput, GatePolicy, read_tool_plan
from stepseal.runners.assistants.delegation import python_blocks
from stepseal.runners.bringup.attempts import spec_faults
from stepseal.runners.bringup.plans import ToolPlan
from stepseal.verify import values
from stepseal.verify.claims.acceptance.pack import parse_pack
from stepseal.verify.claims.acceptance.results import Sighting, figures, label, probe_result
from stepseal.verify.claims.bringup.record import Examination, Measured
from stepseal.verify.claims.delegation import Schema, violations
from stepseal.verify.claims.deliverables import can_mask_status
from stepseal.verify.claims.gate import decide
from stepseal.verify.claims.reviews import read_reply
from stepseal.verify.claims.suites.cases import Observation, judge_case
from stepseal.verify.claims.suites.manifest import parse_manifest
from stepseal.verify.userfiles import parse_toml
from stepseal.workflows.acceptance.runner import PACK
from suites import manifest, writing
from tools import PLAN

WORDS = st.sampled_from(["", "a", "$int", "$map", "$text", "a__len", "\0", "\ufffd", "9" * 5000])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def spoiled(draw, document):
    """`document` as bytes, with one value replaced or one stretch of its text."""
    if draw(st.integers(0, 3)) == 3:
        data = json.dumps(document).encode()
        at = draw(st.integers(0, len(data)))
        return data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 9)) :]
    holder, key = (root := [copy.deepcopy(document)]), 0
    while isinstance(part := holder[key], dict | list) and part and draw(st.integers(0, 7)) < 7:
        keys = list(part) if isinstance(part, dict) else range(len(part))
        holder, key = part, draw(st.sampled_from(keys))
    holder[key] = draw(JSON)
    return json.dumps(root[0]).encode()


def either(document):
    return st.just(json.dumps(document).encode()) | spoiled(document)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


SEEN = {"ending": "completed", "steps": ["host_file_write"], "observed": {"a": [1], "b": "x"},
        "ledger": [{"step": 0, "kind": "step", "name": "n", "state": "good"}], "audit": []}  # fmt: skip


@given(either(manifest(writing("a", "recovered", a__len=1, b__contains="x"))), either(SEEN))
def test_manifests_and_observations(data, seen):
    with suppress(BadInput):
        workflow = parse_manifest(data, "file")
        case, observation = workflow.cases[0], values.decode(seen, Observation)
        verdict, why = judge_case(
            case, workflow.steps_of(case), observation, ignore_error_type=False
        )
        assert verdict == "failed" and why


@given(either(json.loads(PACK.read_bytes())), either({"observed": {"status": 1}, "cells": ["ok"]}))
def test_packs_and_sightings(data, seen):
    with suppress(BadInput):
        pack, sighting = parse_pack(data, "file")[0], values.decode(seen, Sighting)
        word = label(probe_result(pack.probes[0], sighting, 1))
        assert word == "FAIL" or "slope" not in pack.probes[0].expected.contains
        assert figures([1], [sighting])["latency_ms"]["p50"] == 1


FILE = {"path": "out", "sha256": "0" * 64, "size": 1}
RECORD = {
    "schema_version": 1,
    "tool": dict.fromkeys(["name", "version", "source", "revision", "env_name", "env_generation"], "a")
    | {"adapter": FILE},
    "weights": [FILE | {"source": "a", "verified": True}],
    "canary": {"target": "a", "command": ["a"], "exit_code": 0, "outputs": [FILE],
               "parse": {"status": "ok", "fields": ["a"]},
               "downstream": {"status": "passed", "output": FILE}},
    "admission": {"status": "verified", "reasons": []},
    "runtime": {"wall_s": 1, "attempts": [{"status": "passed", "reason": "", "wall_s": 1, "gpu_h": 1}]},
    "cost": {"gpu_h": 1, "budget_hours": 2},
}  # fmt: skip
RESULT = {"target": "a", "sequence": "G", "plddt": 1, "weights_sha256": "0" * 64, "a": 1}


@given(either(RECORD), either(RESULT))
def test_records_and_results(record, result):
    with suppress(BadInput):
        found = [Measured("out", "file", "0" * 64, 1)]
        problems = Examination(record, found, {"out": result}, [("a", "a")], {}).problems()
        assert "the record was changed after it was sealed" in problems


@given(
    st.integers(0, len(PLAN)),
    st.integers(0, 20),
    made_of(*'"\n[]=./\\', "nan", "9" * 5000, "u0000"),
)
def test_plans(tmp_path_factory, at, cut, text):
    place = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    place.write_text(PLAN[:at] + text + PLAN[at + cut :])
    with suppress(BadInput):
        assert 0 <= read_tool_plan(place).budget_hours <= 1e12


@given(made_of("a", "==", "1.0", "[", "]", " ", "\n", ">", ";", " --hash=", "# constraints\n"))
def test_requirements(text):
    faults = spec_faults(text, parse_toml(PLAN, ToolPlan, "plan"), {"a": "1"})
    assert all("does not match its spec" in fault for fault in faults)


@given(either({"type": "object", "properties": {"a": {"items": {"enum": [1]}}}}), JSON)
def test_schemas(schema, value):
    with suppress(BadInput):
        assert all(v.startswith("output") for v in violations(value, values.decode(schema, Schema)))


@given(spoiled({"verdict": "issues", "issues": [{"claim": "3", "evidence": "2"}]}))
def test_a_spoiled_finding_is_never_a_pass(reply):
    assert "pass" not in (read_reply(reply)[0], read_reply(b"```json\n%s\n```" % reply)[0])


@given(made_of("```", "`", "python", "\n", "\r", " ", "a"))
def test_blocks(reply):
    assert all(code in reply for code in python_blocks(reply))


@given(made_of("https://", "arxiv.org", ".", "@", ":", "/", "\\", "a", "#", "?", "\n", "\u212a"))
def test_an_allowed_url_is_of_a_listed_host(url):
    if decide("network", f"https://{url}", None, "GET", GatePolicy())[0] == "allow":
        assert f".{urlsplit(f'https://{url}').hostname}".endswith(".arxiv.org")
    assert decide("code", url, None, "GET", GatePolicy(network=False))[0] != "ask"


@pytest.mark.needs("sh")
@given(
    made_of(
        " ", " && ", ";", "|", "&", "'", '"', "\\", "#", "true", " true", "! ", "sh -c ", "(", ")"
    )
)
def test_a_command_that_is_let_through_fails_when_its_tests_do(rest):
    command = f"false {rest}"
    if not can_mask_status(command):
        assert subprocess.run(["sh", "-c", command], input=b"", capture_output=True).returncode
