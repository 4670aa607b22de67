"""Reading what the user asks for: a requirements file, or a conda environment file."""

import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from ...ledger.files import PathLike
from ...verify.errors import BadInput
from ...verify.userfiles import read_text, shaped

CONSTRAINTS = "# constraints\n"
_INCLUDE = r"(-r|-c|--requirement|--constraint)[\s=]*(.+)"
_MOST_FILES, _LARGEST_FILE = 100, 4 << 20


class Spec(Struct):
    """`text` is all that was asked for, in one spelling, with included files written out."""

    manager: str
    text: str
    folder: str
    """What relative paths in `text` start from."""
    python: str | None = None


class _CondaFile(Struct):
    dependencies: list[str | dict[str, Any]]
    channels: list[str] | None = None


def read_spec(path: PathLike, python: str | None = None) -> Spec:
    path = os.fspath(path)
    folder = os.path.dirname(os.path.abspath(path))
    if python and not python.isprintable():
        raise BadInput("bad-spec", f"{python!r} is not a version of Python, such as 3.12")
    if path.lower().endswith((".yml", ".yaml")):
        if python:
            raise BadInput("bad-spec", f"put python={python} among the dependencies in {path}")
        return Spec("micromamba", _conda_text(path), folder)
    if path.lower().endswith((".toml", ".lock")):
        message = f"{path} is not a requirements file. Make one with `uv export`, and apply that."
        raise BadInput("bad-spec", message)
    if not _read(path).strip():  # What a failed `pip freeze > FILE` leaves.
        raise BadInput("bad-spec", f"{path} is empty. For a bare Python, put a comment in it.")
    lines = list(_requirements(path, False, (), []))
    wanted, limits = ("".join(f"{t}\n" for t, c in lines if c == side) for side in (False, True))
    return Spec("uv", wanted + (limits and CONSTRAINTS + limits), folder, python)


def _read(path: str) -> str:
    if os.path.isfile(path) and os.path.getsize(path) > _LARGEST_FILE:
        raise BadInput("bad-spec", f"{path} is over 4 MiB, the limit for a spec")
    if "\0" in (text := read_text(path)):
        raise BadInput("bad-spec", f"{path} is not UTF-8 text (it holds a NUL). Save it as UTF-8.")
    return text


def _requirements(
    path: str, constraint: bool, above: tuple[str, ...], opened: list[str]
) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is only a constraint."""
    if (real := os.path.realpath(path)) in above:
        raise BadInput("bad-spec", f"{path} includes itself")
    opened.append(path)
    if len(opened) > _MOST_FILES:
        raise BadInput("bad-spec", f"{opened[0]} includes over {_MOST_FILES} files, the limit")
    text = "\n".join(re.sub(r"(?:^|\s)#.*", "", line) for line in _read(path).splitlines())
    for line in filter(None, map(str.strip, f"{text}\n".replace("\\\n", " ").split("\n"))):
        if include := re.fullmatch(_INCLUDE, line):
            other = os.path.join(os.path.dirname(path), include[2].strip("\"'"))
            limits = constraint or include[1] in ("-c", "--constraint")
            yield from _requirements(other, limits, (*above, real), opened)
        elif line.startswith(("-e", "--editable")):
            message = f"{path}: `{line}` cannot be locked by hash. Build a wheel, and name that."
            raise BadInput("bad-spec", message)
        else:
            yield line, constraint


def _conda_text(path: str) -> str:
    import json

    from ...verify.yamlfiles import parse_yaml

    parsed = parse_yaml(_read(path), path)
    asked = shaped(parsed, _CondaFile, path)
    if "variables" in parsed:
        raise BadInput("bad-spec", f"{path}: `variables` is not supported. Set them in the shell.")
    nested = [key for each in asked.dependencies if isinstance(each, dict) for key in each]
    if "pip" in nested:
        raise BadInput(
            "bad-spec",
            f"{path}: micromamba cannot lock a `pip:` section by hash. Take those packages from "
            "a channel, or put them in a requirements file for an environment of their own.",
        )
    if not asked.dependencies or not all(isinstance(each, str) for each in asked.dependencies):
        message = f"{path}: `dependencies` must list packages, one on each line, as `- numpy=2`"
        raise BadInput("bad-spec", message + "".join(f", not `{key}:`" for key in nested[:1]))
    sections = {"channels": asked.channels, "dependencies": asked.dependencies}
    return "".join(
        f"{title}:\n" + "".join(f"  - {json.dumps(item)}\n" for item in items)
        for title, items in sections.items()
        if items
    )
