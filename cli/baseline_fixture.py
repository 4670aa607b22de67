"""What the `baseline` fixture does: compare, and on a mismatch say exactly how to record it."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..ledger.baselines import received
from ..ledger.baselines.checking import diff_from
from ..ledger.baselines.checkout import Checkout, require_sound, set_line
from ..ledger.baselines.contents import File, Folder, default_mode, on_disk
from ..ledger.files import PathLike
from ..verify.claims.baselines.events import Mode
from ..verify.claims.baselines.history import History
from ..verify.digests import hex_of
from ..verify.errors import BadInput, StepsealError
from ..verify.meaning import canonical_form
from ..verify.names import printable
from .baseline_text import diff_lines, problem_line


class Baseline:
    def __init__(self, checkout: Checkout, expected: Path, cwd: Path) -> None:
        self._checkout, self._expected, self._cwd = checkout, expected, cwd

    def __call__(self, name: str, got: object, *, path: PathLike | None = None) -> None:
        """`got` is a value, or the `Path` of a file or folder.

        A new baseline is proposed at `path`, from the project's root, or else in `expected/`
        beside the test.
        """
        __tracebackhide__ = True
        try:
            lines = self._compare(name, got, path)
        except StepsealError as error:
            lines = [f"baseline {name}: {error}"]
        if lines:
            pytest.fail("\n".join(map(printable, lines)))

    def _compare(self, name: str, got: object, proposed: PathLike | None) -> list[str]:
        checkout = self._checkout
        history = checkout.history(name)
        head = require_sound(history).heads[-1].entry if history else None
        path = head.path if head else checkout.path_of(self._new_place(name, got, proposed))
        source, content, mode = _received(got, path, head.mode if head else None)
        # A value has one canonical form in all three formats, so it is compared as JSON.
        is_value = mode in ("toml", "yaml") and not isinstance(got, bytes | Path)
        what = f"what the test received for {path}"
        digest = checkout.contents.digest(content, "json" if is_value else mode, what)
        if history is None or head is None:
            lines = [f"There is no baseline {name} yet."]
        elif history.faults():
            lines = [problem_line(fault) for fault in history.faults()]
        elif head.digest is None:
            lines = [f"The baseline {name} is retired."]
        elif hex_of(digest) == hex_of(head.digest):
            received.discard(checkout, name)
            return []
        else:
            lines = [f"This differs from version {head.version} of the baseline {name}:"]
            lines += diff_lines(diff_from(checkout, head, path, digest))
        # JSON is never TOML, and not always the same value as YAML: NaN is text there.
        with suppress(BadInput):
            if not is_value or hex_of(checkout.contents.digest(content, mode, what)) == hex_of(
                digest
            ):
                return lines + self._remedy(name, path, history, source)
        return lines + self._remedy(name, path, history, None)

    def _new_place(self, name: str, got: object, proposed: PathLike | None) -> Path:
        if proposed is not None:
            return Path(self._checkout.root, proposed)
        suffix = ".txt" if isinstance(got, str) else ".bin" if isinstance(got, bytes) else ".json"
        suffix = got.suffix if isinstance(got, Path) else suffix
        return self._expected / (name.removesuffix(suffix) + suffix)

    def _remedy(
        self, name: str, path: str, history: History | None, source: bytes | str | None
    ) -> list[str]:
        place = self._checkout.place(path)
        shown = os.path.relpath(place, os.path.realpath(self._cwd)).replace(os.sep, "/")
        if source is None:
            return [f"If that is meant, edit {shown}, then:", f"  {set_line(name, shown, history)}"]
        if source == os.path.realpath(place):
            return ["If that is meant:", f"  {set_line(name, shown, history)}"]
        heads = [head.id for head in history.heads] if history else []
        received.set_aside(self._checkout, name, path, heads, source)
        return [
            "If that is meant:",
            f"  {set_line(name, shown, history, '--received')}",
            "Without the name and the path, that line records every failed comparison.",
        ]


def _received(got: object, path: str, mode: Mode | None) -> tuple[bytes | str, File | Folder, Mode]:
    """The bytes or their place, how to read them, and the mode to digest them in."""
    if isinstance(got, Path):
        if (content := on_disk(source := os.path.realpath(got))) is None:
            raise BadInput("missing", f"{got} does not exist")
        return source, content, mode or default_mode(path, content)
    mode = mode or default_mode(path, bytes)
    if isinstance(got, bytes):
        data = got
    elif isinstance(got, str) and mode == "bytes":
        data = got.encode()
    else:
        data = _as_json(got)
    return data, lambda: data, mode


def _as_json(value: object) -> bytes:
    def plain(item: Any) -> Any:
        if callable(tolist := getattr(item, "tolist", None)):  # NumPy, pandas and PyTorch.
            return tolist()
        raise TypeError(f"a {type(item).__name__} has no JSON form")

    try:
        built = msgspec.to_builtins(value, enc_hook=plain, order="deterministic", str_keys=True)
        # As text, the keys 1 and "1" are one, and the value under either would go unchecked.
        every_key = json.dumps(msgspec.to_builtins(value, enc_hook=plain))
        canonical_form(every_key.encode(), "json", "the value")
        return json.dumps(built, indent=2, ensure_ascii=False).encode() + b"\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput("bad-value", f"{error}. Give plain data, text, bytes or a Path.") from None
