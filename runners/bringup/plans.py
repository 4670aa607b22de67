"""The file that says how a tool is brought up. Its paths start at the project's root."""

import os
import re
from typing import Annotated

from msgspec import Meta

from ...ledger.files import PathLike
from ...verify.claims.bringup.record import RECORD, Amount
from ...verify.claims.suites.manifest import Text, Texts
from ...verify.events import Data
from ...verify.names import folded, is_confined
from ...verify.userfiles import as_text, parse_toml
from ..documents import read_document


class WeightsPlan(Data):
    path: Text
    source: Text
    """A URL, or a file on this machine."""
    sha256: str

    def __post_init__(self) -> None:
        self.sha256 = self.sha256.strip().lower()
        if not re.fullmatch("[0-9a-f]{64}", self.sha256):
            raise ValueError("sha256 is 64 hex digits")


class CanaryPlan(Data):
    target: Text
    command: Texts
    output: Text = "bringup/canary_output.json"
    fields: list[str] = []


class AdapterPlan(Data):
    path: Text
    command: Texts
    output: Text = "bringup/downstream_result.json"


class ToolPlan(Data):
    name: Text
    version: Text
    source: Text
    revision: Text
    spec: Text
    budget_hours: Amount
    weights: Annotated[list[WeightsPlan], Meta(min_length=1)]
    canary: CanaryPlan
    adapter: AdapterPlan
    environment: Text | None = None
    gpus: Annotated[float, Meta(ge=0, le=1e6)] = 1
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None

    def __post_init__(self) -> None:
        paths = [RECORD, self.canary.output, self.adapter.output, self.adapter.path]
        paths += (weights.path for weights in self.weights)
        for path in paths:
            if not is_confined(path):
                raise ValueError(f"{path} must be a plain path inside the project")
        # Outputs are cleared before each attempt, so none may be a file that is needed.
        if len({folded(os.path.normpath(p)) for p in [*paths, self.spec]}) <= len(paths):
            raise ValueError("the spec, weights, adapter and outputs must be different files")
        if any(os.path.isabs(each.command[0]) for each in (self.canary, self.adapter)):
            raise ValueError("a command must name its program without a path, such as `python`")


def read_plan(path: PathLike) -> ToolPlan:
    return parse_toml(as_text(read_document(path), os.fspath(path)), ToolPlan, os.fspath(path))
