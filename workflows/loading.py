"""Finding manifests, and refusing a wrong one before any case runs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ..ledger.files import PathLike
from ..runners.documents import read_document
from ..verify.claims.suites.manifest import ManifestError, Workflow, parse_manifest
from ..verify.errors import BadInput
from .registry import known_steps, suggestion

MANIFEST = "workflow.json"
SHIPPED = Path(__file__).parent


class Loaded(Struct):
    file: str
    data: bytes
    workflow: Workflow


def load_workflows(folder: PathLike | None = None) -> list[Loaded]:
    """Each `NAME/workflow.json` in `folder`, which may also be one such folder or file."""
    root = Path(SHIPPED if folder is None else folder)
    if not root.exists():
        raise BadInput("unreadable", f"{root} does not exist. Give a folder of NAME/{MANIFEST}.")
    paths = [root] if root.is_file() else list(_manifests(root))
    loaded: dict[str, Loaded] = {}
    for each in (_load(os.fspath(path)) for path in sorted(paths)):
        if (earlier := loaded.setdefault(each.workflow.id, each)) is not each:
            raise ManifestError(each.file, "$.id", f"{earlier.file} has this id too")
    return list(loaded.values())


def _manifests(root: Path) -> Iterator[Path]:
    """One that is misnamed or cannot be read is an error, or else its cases would go unrun."""
    for folder in [root, *(p for p in root.iterdir() if p.is_dir() and p.name[0] != ".")]:
        names = os.listdir(folder)
        if MANIFEST in names:
            yield folder / MANIFEST
        elif near := [n for n in names if re.fullmatch(r"(?i)workflows?\.json(?:\.txt)?", n)]:
            raise BadInput("bad-manifest", f"{folder / near[0]} must be called {MANIFEST}")


def _load(file: str) -> Loaded:
    data = read_document(file)
    workflow, known = parse_manifest(data, file), known_steps()
    named = [(f"$.steps[{at}]", step) for at, step in enumerate(workflow.steps)]
    for index, case in enumerate(workflow.cases):
        named += [(f"$.cases[{index}].steps[{at}]", s) for at, s in enumerate(case.steps or [])]
        named += [(f"$.cases[{index}].inputs.{s}", s) for s in case.inputs if s != "*"]
    for key, step in named:
        if step not in known:
            raise ManifestError(file, key, f"there is no step {step}{suggestion(step, known)}")
    return Loaded(file, data, workflow)
