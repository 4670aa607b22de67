"""Labelled cases, read from a folder's listing, and the rules that they must meet."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal
from unicodedata import normalize

from msgspec import Meta, Struct

from ...errors import BadInput
from ...events import Data
from ...limits import MIB
from ...listing import Entry
from ...meaning import canonical, digest_form
from ...userfiles import as_text, shaped
from ...yamlfiles import parse_yaml, read_tree
from .classes import CLEAN, CODES, CaseId, Line, Text, WeaknessClass
from .regions import lines_of

MOST_LABELS = 100
FILE_BYTES, CORPUS_BYTES = 1 * MIB, 64 * MIB
Status = Literal["proposed", "ai-reviewed", "agreed", "disputed"]
Link = Annotated[str, Meta(pattern=r"\Ahttps?://")]


class Label(Data):
    weakness_class: WeaknessClass
    file: Text
    line: Line
    evidence: Text

    @property
    def path(self) -> str:
        """Where the file is. Matching uses `file`, as it is spelled."""
        return posixpath.normpath(self.file)


class Description(Data):
    """What `case.yaml` holds."""

    id: CaseId
    title: Annotated[str, Meta(min_length=3)]
    is_negative: bool
    expected: Annotated[list[Label], Meta(max_length=MOST_LABELS)]
    rationale: Annotated[str, Meta(min_length=20)]
    references: Annotated[list[Link], Meta(min_length=1)]
    provenance: Literal["synthetic-minimal", "derived-from-advisory"]
    status: Status
    author: Text
    reviewer: str | None
    added_in: Annotated[str, Meta(pattern=r"\A[0-9]+\.[0-9]+\.[0-9]+\Z")]
    notes: str = ""
    review_record: Text = ""


class Case(Struct):
    about: Description
    files: dict[str, bytes]

    @property
    def scanned(self) -> dict[str, bytes]:
        """All that a scanner gets to see."""
        return {path: data for path, data in self.files.items() if path.startswith(".github/")}

    def text(self, path: str) -> str:
        return as_text(self.files[path], path)


class CaseProblem(Struct):
    case: str
    message: str


class Corpus(Struct):
    """`cases` holds the sound ones by id, in order."""

    digest: str
    cases: dict[str, Case]
    problems: list[CaseProblem]

    def require_sound(self) -> "Corpus":
        if self.problems:
            first, others = self.problems[0], len(self.problems) - 1
            more = f" (and {others:,} more)" if others else ""
            message = f"the corpus is not valid: {first.case}: {first.message}{more}."
            raise BadInput("bad-corpus", f"{message} `stepseal corpus validate` lists it all.")
        return self


def baseline_digest(entries: Sequence[Entry]) -> str:
    """What `baseline set --mode bytes` pins for these files, whatever their permissions."""
    files = {normalize("NFC", entry.path): entry.digest for entry in entries if entry.digest}
    return digest_form(canonical(files), "folder")


def read_corpus(entries: Sequence[Entry], read: Callable[[str], bytes | None]) -> Corpus:
    """Every case of a listing, with every problem. Raises `BadInput` if content is absent."""
    folders: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        folder, _, path = entry.path.partition("/")
        if path or entry.kind in ("folder", "link"):
            folders.setdefault(folder, {})[path] = entry
    corpus, total = Corpus(baseline_digest(entries), {}, []), 0
    for name, members in sorted(folders.items()):
        files: dict[str, bytes] = {}
        for path, entry in members.items():
            if entry.digest is not None:
                require_size(entry.path, entry.size, total + entry.size)
                if (data := read(entry.digest)) is None:
                    raise BadInput("corpus-absent", f"the content of {entry.path} is absent")
                files[path], total = data, total + len(data)
                require_size(entry.path, len(data), total)
        about, faults = _check(name, members, files)
        corpus.problems += (CaseProblem(name, fault) for fault in faults)
        if about and not faults:
            corpus.cases[name] = Case(about, files)
    if not folders:
        corpus.problems.append(CaseProblem(".", "it holds no case folders"))
    return corpus


def require_size(path: str, size: int, total: int) -> None:
    if size > FILE_BYTES or total > CORPUS_BYTES:
        limits = f"{FILE_BYTES // MIB} MiB a file and {CORPUS_BYTES // MIB} MiB in all"
        raise BadInput("limit", f"{path} is too large: a corpus may hold {limits}")


def _check(
    name: str, members: dict[str, Entry], files: dict[str, bytes]
) -> tuple[Description | None, list[str]]:
    links = [
        f"{path or 'the folder'} is a symbolic link"
        for path, entry in members.items()
        if entry.kind == "link"
    ]
    if "case.yaml" not in files:
        return None, links or ["the folder has no case.yaml"]
    try:
        value = parse_yaml(as_text(files["case.yaml"], "case.yaml"), "case.yaml")
        about = shaped(value, Description, "case.yaml")
    except BadInput as error:
        return None, [error.message]
    case = Case(about, files)
    faults = [*_id_faults(name, about), *_status_faults(about), *_tree_faults(case, members)]
    faults += links
    lines: dict[str, list[str]] = {}
    faults += filter(None, (_label_fault(case, label, lines) for label in about.expected))
    return about, faults


def _id_faults(name: str, about: Description) -> Iterator[str]:
    if about.id != name:
        yield f"its id, {about.id}, is not the folder's name"
    if about.is_negative and about.expected:
        yield "a clean case (is_negative) may have no labels"
    if not about.is_negative and not about.expected:
        yield "a case that is not clean needs a label in `expected`"
        return
    code = CLEAN if about.is_negative else CODES[about.expected[0].weakness_class]
    if about.id[3:6] != code:
        why = "it is clean" if about.is_negative else "of its first label's class"
        yield f"its id must start AB-{code}, because {why}"


def _status_faults(about: Description) -> Iterator[str]:
    reviewer = (about.reviewer or "").strip()
    if about.status in ("ai-reviewed", "agreed") and reviewer == about.author.strip():
        yield f"status {about.status} needs a reviewer other than the author"
    if about.status == "ai-reviewed":
        if not (reviewer.startswith("ai:") and reviewer[3:].strip()):
            yield "status ai-reviewed needs a reviewer of the form ai:NAME"
        if not about.review_record.strip():
            yield "status ai-reviewed needs a review_record"
    if about.status == "agreed" and (not reviewer or reviewer.startswith("ai:")):
        yield "status agreed needs a reviewer who is a person, not ai:NAME"


def _tree_faults(case: Case, members: dict[str, Entry]) -> Iterator[str]:
    is_empty_folder = ".github" in members and members[".github"].kind == "folder"
    if not is_empty_folder and not any(path.startswith(".github/") for path in members):
        yield "it has no .github folder"
    for path, data in case.scanned.items():
        if path.endswith((".yml", ".yaml")):
            try:
                read_tree(as_text(data, path), path)
            except BadInput as error:
                yield error.message


def _label_fault(case: Case, label: Label, known: dict[str, list[str]]) -> str | None:
    path = label.path
    if f"{path}/".startswith(("/", "../")):
        return f"the label's file {label.file} is not a relative path inside the case"
    if path not in case.files:
        return f"the label's file {label.file} does not exist"
    try:
        lines = known[path] = known.get(path) or lines_of(case.text(path))
    except BadInput as error:
        return error.message
    if label.line > len(lines):
        return f"the label at {label.file}:{label.line} is past the last line, {len(lines)}"
    if label.evidence in lines[label.line - 1]:
        return None
    found = next((n for n, line in enumerate(lines, 1) if label.evidence in line), None)
    hint = f" (it is on line {found})" if found else ""
    return f"the evidence {label.evidence!r} is not on {label.file}:{label.line}{hint}"
