"""The findings file: what one scanner, in one configuration, said of each case."""

from collections import Counter

from ... import values
from ...errors import BadInput, Malformed
from ...events import Data
from ...limits import MIB
from ...userfiles import as_text
from .classes import CaseId, Line, Text, WeaknessClass

FINDINGS_BYTES = 32 * MIB


class Finding(Data, gc=False):
    case_id: CaseId
    weakness_class: WeaknessClass
    file: Text
    line: Line
    rule_id: str | None = None


class Findings(Data, kw_only=True):
    tool: Text
    version: Text
    configuration: Text | None = None
    scope: list[WeaknessClass]
    cases_run: list[CaseId]
    findings: list[Finding]

    def __post_init__(self) -> None:
        for key, names in (("scope", self.scope), ("cases_run", self.cases_run)):
            if repeated := [name for name, times in Counter(names).items() if times > 1]:
                raise ValueError(f"`{key}` repeats {repeated[0]}")
        if stray := {finding.case_id for finding in self.findings} - set(self.cases_run):
            raise ValueError(f"a finding names {min(stray)}, which is not in `cases_run`")


def within_limit(data: bytes, name: str) -> bytes:
    if len(data) > FINDINGS_BYTES:
        raise BadInput(
            "limit", f"{name} is over {FINDINGS_BYTES // MIB} MiB, the limit for findings"
        )
    return data


def read_findings(data: bytes, name: str) -> Findings:
    try:
        return values.decode(as_text(within_limit(data, name), name).encode(), Findings)
    except Malformed as error:
        hint = ". For SARIF, use `corpus run --tool sarif`." if b'"runs"' in data else ""
        raise BadInput("bad-findings", f"{name} is not a findings file: {error}{hint}") from None
