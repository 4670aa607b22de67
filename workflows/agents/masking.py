"""Keeping an attempt's secrets out of everything that it records."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import quote

from ...ledger.secrets import SHORTEST, Redactor

_PROSE = {"body", "title", "description", "msg", "message", "comment", "contains", "absent"}


class Masker(Redactor):
    """Masks these secrets whatever they are called, as well as those of the environment."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        super().__init__()
        ambient, self._masks = self._masks, {}
        self._short: dict[bytes, bytes] = {}
        for name, value in secrets.items():
            self.learn(name, value)
        for value, mask in ambient.items():
            self.learn(os.fsdecode(mask).strip("${}"), os.fsdecode(value))

    def learn(self, name: str, value: str) -> None:
        # A plain word, so that a masked YAML file still parses.
        mask, raw = f"MASKED_{name}", os.fsencode(value)
        if 0 < len(value.strip()) < SHORTEST:
            self._short[raw.strip()] = mask.encode()
            return
        encoded = [b64encode(raw + end).decode().rstrip("=") for end in (b"", b"\n")]
        for spelling in (value, *value.splitlines(), json.dumps(value)[1:-1], quote(raw), *encoded):
            self.add(spelling, mask)

    def spare(self, login: str) -> None:
        """A secret may hold an acting account's name, by which the rules know our own doings."""
        self._masks.pop(login.encode(), None)

    def prose(self, data: bytes) -> bytes:
        """Also masks short secrets, which elsewhere could be a keyword or an id by chance."""
        data = self.mask(data)
        for value, mask in self._short.items():
            data = mask.join(re.split(rb"(?<!\w)%b(?!\w)" % re.escape(value), data))
        return data

    def within(self, value: Any, key: str = "") -> Any:
        """JSON data with each text masked."""
        if isinstance(value, str):
            data = value.encode(errors="replace")
            return (self.prose if key in _PROSE else self.mask)(data).decode(errors="replace")
        if isinstance(value, dict):
            items = cast("dict[str, Any]", value).items()
            return {self.within(name): self.within(item, name) for name, item in items}
        if isinstance(value, list):
            return [self.within(item, key) for item in cast("list[Any]", value)]
        return value
