"""The cells of a notebook, or of a script that `# %%` lines divide."""

import json
import os
import re
from typing import Literal

from msgspec import Struct, field

from ...ledger.files import PathLike
from ...verify.errors import BadInput
from ...verify.userfiles import read_text, shaped


class _About(Struct):
    """Any of a notebook's blocks of metadata, as far as it matters here."""

    name: str | None = None
    language: str | None = None
    tags: list[str] = []
    kernelspec: "_About | None" = None
    language_info: "_About | None" = None


class _Cell(Struct):
    cell_type: Literal["code", "markdown", "raw"]
    source: str | list[str]
    metadata: _About = field(default_factory=_About)


class _Notebook(Struct):
    cells: list[_Cell]
    metadata: _About = field(default_factory=_About)


def read_cells(path: PathLike) -> tuple[str, list[str]]:
    """The language, and the code of each cell that has any."""
    path = os.fspath(path)
    if (suffix := os.path.splitext(path)[1].lower()) not in (".ipynb", ".py", ".r"):
        raise BadInput("bad-file", f"{path} is not a .py, .R or .ipynb file")
    text = read_text(path)
    if suffix == ".ipynb":
        try:  # As Jupyter reads it, which also writes NaN into outputs.
            notebook = shaped(json.loads(text), _Notebook, path)
        except (ValueError, RecursionError) as error:
            raise BadInput("bad-file", f"{path} is not valid JSON: {error}") from None
        spec, info = notebook.metadata.kernelspec, notebook.metadata.language_info
        language = (spec and spec.language) or (info and info.name) or "python"
        cells = [
            "".join(cell.source)
            for cell in notebook.cells
            if cell.cell_type == "code" and "skip-execution" not in cell.metadata.tags
        ]
    else:
        language = "python" if suffix == ".py" else "r"
        parts = ["", *re.split(r"(?m)^# ?%%(?!\w)(.*)$", re.sub(r"\r\n?", "\n", text))]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        cells = [code for title, code in pairs if not re.search(r"\[(?:markdown|md|raw)\]", title)]
    return language, [code.strip("\n") for code in cells if code.strip()]
