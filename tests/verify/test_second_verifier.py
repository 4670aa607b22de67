"""A verifier written from docs/format.md alone agrees with the conformance set."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import second_verifier
from samples import untar

CONFORMANCE = Path(__file__).parents[1] / "fixtures" / "conformance"
EXPECTED = json.loads((CONFORMANCE / "expected.json").read_text())
KEY = CONFORMANCE / "signer.pub"


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    untar(CONFORMANCE / "bundles.tar.xz", folder)
    return folder


@pytest.mark.parametrize("name", EXPECTED)
def test_it_agrees_with_the_conformance_set(bundles, name):
    status, problem = second_verifier.verify(bundles / name, KEY.read_text().splitlines())
    expected = EXPECTED[name]
    assert status == expected["exit"], problem
    # With several faults only the status must agree, but the set does not mark such bundles, and
    # so far each fails its expected check first.
    if expected["problem"]:
        assert problem.split()[0] == expected["problem"].split()[0]


def test_it_runs_as_a_command(bundles):
    command = [sys.executable, second_verifier.__file__, bundles / "no-subject.zip", KEY]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (4, "O1 no-subject\n")
