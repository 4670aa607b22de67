"""Reading a scanner's raw output. Whatever is in doubt leaves the case not run, never clean."""

import posixpath
import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from ... import values
from ...errors import BadInput
from ...userfiles import as_text
from .events import CaseScanned, Scanner
from .findings import Finding

_ENDINGS = {
    "killed": "the scanner was killed by a signal",
    "timed_out": "the scanner ran past the time limit",
    "flooded": "the scanner wrote more than 16 MiB",
    "not_started": "the scanner could not be started",
}


class NotRunError(BadInput):
    """Why a case counts for nothing."""


class Unscored(Struct):
    """A result that is listed, and counted nowhere."""

    case_id: str
    rule_id: str
    file: str | None
    line: int | None
    why: str


class _Result(Struct):
    rule: str
    file: str | None
    line: int | None
    is_pass: bool = False


class _Place(Struct, rename="camel"):
    uri: str | None = None
    start_line: int | None = None


class _Physical(Struct, rename="camel"):
    artifact_location: _Place | None = None
    region: _Place | None = None


class _Location(Struct, rename="camel"):
    physical_location: _Physical | None = None


class _Rule(Struct):
    id: str | None = None


class _SarifResult(Struct, rename="camel"):
    rule_id: str | None = None
    rule: _Rule | None = None
    kind: str | None = None
    locations: list[_Location] | None = None


class _Driver(Struct, rename="camel"):
    name: str | None = None
    version: str | None = None
    semantic_version: str | None = None


class _Tool(Struct):
    driver: _Driver


class _Notification(Struct):
    level: str | None = None


class _Invocation(Struct, rename="camel"):
    execution_successful: bool = True
    tool_execution_notifications: list[_Notification] | None = None
    tool_configuration_notifications: list[_Notification] | None = None

    @property
    def failed(self) -> bool:
        """A scanner that skips a file it cannot parse may say so only in a notification."""
        lists = self.tool_execution_notifications, self.tool_configuration_notifications
        levels = {each.level for listed in lists for each in listed or ()}
        return "error" in levels or not self.execution_successful


class _Run(Struct):
    tool: _Tool
    # In SARIF, an absent or null list means that the tool failed. An empty one means clean.
    results: list[_SarifResult]
    invocations: list[_Invocation] | None = None


class _Sarif(Struct):
    runs: list[_Run]
    version: str | None = None


class _Lint(Struct):
    kind: str
    message: str
    filepath: str | None = None
    line: int | None = None


def read_scan(
    scanner: Scanner, scan: CaseScanned, output: bytes, files: Collection[str]
) -> tuple[list[Finding], list[Unscored]]:
    """The findings of one case whose copy held `files`. Raises `NotRunError`."""
    if scan.ending != "exited":
        raise NotRunError(scan.ending.replace("_", "-"), _ENDINGS[scan.ending])
    if scan.exit_code not in scanner.accept:
        raise NotRunError("exit-code", f"the scanner exited with status {scan.exit_code}")
    try:
        data = as_text(output, "it").encode()
        results = list(_sarif(data, scanner) if scanner.format == "sarif" else _actionlint(data))
    except NotRunError:
        raise
    except BadInput as error:
        message = f"its output is not {scanner.format} JSON: {error}"
        raise NotRunError("unreadable-output", message) from None
    # Its status for "found something" is also that of many a crash.
    if scanner.format == "actionlint" and scan.exit_code and not results:
        message = f"the scanner exited with status {scan.exit_code} and reported nothing"
        raise NotRunError("exit-code", message)
    findings: list[Finding] = []
    unscored: list[Unscored] = []
    for result in results:
        name = scanner.rules.get(result.rule)
        path = _relative(result.file, scan.root) if result.file else None
        line = result.line if result.line and 0 < result.line < 1 << 53 else None
        if result.is_pass or name is None or path is None or line is None:
            why = "passed" if result.is_pass else "unmapped" if name is None else "no-location"
            unscored.append(Unscored(scan.case_id, result.rule, path, line, why))
        elif path not in files:
            message = f"{result.rule} names {path}, which is not a file of the case"
            raise NotRunError("foreign-path", message)
        else:
            findings.append(Finding(scan.case_id, name, path, line, result.rule))
    findings.sort(key=lambda finding: (finding.file, finding.line, finding.rule_id))
    return findings, unscored


def _sarif(data: bytes, scanner: Scanner) -> Iterator[_Result]:
    log = values.decode(data, _Sarif)
    if not log.runs:
        raise NotRunError("unreadable-output", "its SARIF holds no run")
    drivers = [run.tool.driver.name for run in log.runs]
    if scanner.driver and (log.version, drivers) != ("2.1.0", [scanner.driver]):
        message = f"its output is not SARIF 2.1.0 with one run by {scanner.driver}"
        raise NotRunError("unreadable-output", message)
    for run in log.runs:
        _require_version(run.tool.driver, scanner)
        if any(invocation.failed for invocation in run.invocations or ()):
            raise NotRunError("scanner-failed", "its SARIF says that the scan failed")
        for result in run.results:
            places = (location.physical_location for location in result.locations or ())
            place = next(filter(None, places), _Physical())
            uri = place.artifact_location.uri if place.artifact_location else None
            yield _Result(
                result.rule_id or (result.rule.id if result.rule else None) or "",
                _path_of(uri) if uri else None,
                place.region.start_line if place.region else None,
                result.kind in ("pass", "notApplicable"),
            )


def _require_version(driver: _Driver, scanner: Scanner) -> None:
    stated = {"version": driver.version, "semanticVersion": driver.semantic_version}
    found = (
        [stated[scanner.version_key]] if scanner.version_key else [*filter(None, stated.values())]
    )
    bare = {(version or "").removeprefix("v") for version in found}
    if found and scanner.version.removeprefix("v") not in bare:
        message = f"the scanner says it is version {found[0] or 'unknown'}, not {scanner.version}"
        raise NotRunError("wrong-version", message)


def _path_of(uri: str) -> str:
    path = re.sub(r"(?i)\Afile:(?://(?:localhost)?(?=/))?", "", uri).encode()
    decoded = re.sub(rb"%([0-9A-Fa-f]{2})", lambda match: bytes([int(match[1], 16)]), path)
    return decoded.decode(errors="replace")


def _relative(path: str, root: str) -> str:
    return posixpath.normpath(path).removeprefix(root + "/")


def _actionlint(data: bytes) -> Iterator[_Result]:
    for lint in values.decode(b"[]" if data.strip() == b"null" else data, list[_Lint]):
        rule = f"actionlint/{lint.kind}"
        if lint.kind == "expression" and re.match(
            r'"[^"]+" is potentially untrusted\.', lint.message
        ):
            rule += ":untrusted-input"
        yield _Result(rule, lint.filepath, lint.line)
