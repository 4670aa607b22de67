"""`.approved/signers`, in OpenSSH's `allowed_signers` form: who may change and approve."""

import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from ...errors import BadInput, Malformed
from ...keys import fingerprint, signer_from_ssh
from ...names import folded

Act = Literal["set", "approve"]

_LINE = re.compile(
    r'(?P<names>"[^"]*"|[^\s"]+)\s+(?:(?P<options>(?:[^\s"]|"[^"]*")+)\s+)??'
    r"(?P<type>(?:ssh|ecdsa|sk)-\S+)\s+(?P<blob>\S+)(?:\s.*)?"
)
_OPTION = re.compile(r'(?i)(namespaces|valid-after|valid-before)="([^"]*)"(?:,(?!\Z)|\Z)')


class Grant(Struct):
    """One line. `key` is a signer, or the text of a key of a type that cannot seal."""

    principals: list[str]
    key: str
    namespaces: str = "*"
    after: datetime | None = None
    before: datetime | None = None

    def covers(self, act: Act) -> bool:
        matched = [
            pattern.startswith("!")
            for pattern in self.namespaces.split(",")
            for name in ("stepseal", f"stepseal-{act}")
            if fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
        ]
        return bool(matched) and not any(matched)


def rule_lines(text: str) -> list[str]:
    # Joining files that Windows saved leaves a BOM at the start of a line.
    return [line.strip() for line in re.split(r"(?:\r\n?|\n)\ufeff?", text)]


class Signers:
    def __init__(self, text: str, source: str) -> None:
        self.grants: list[Grant] = []
        for number, line in enumerate(rule_lines(text), 1):
            if line and not line.startswith("#"):
                try:
                    self.grants.append(_grant(line))
                except (ValueError, Malformed) as error:
                    raise BadInput("bad-signers", f"{source}, line {number}: {error}") from None
        # Lines that share a principal or a key are one person's, whether or not they are valid.
        groups: dict[str, list[str]] = {}
        for grant in self.grants:
            for name in grant.principals:
                pair = (groups.setdefault(end, [end]) for end in (grant.key, "\0" + folded(name)))
                small, large = sorted(pair, key=len)
                if small is not large:
                    large += small
                    groups |= dict.fromkeys(small, large)
        self._people: dict[str, str] = {}
        for grant in self.grants:
            if grant.key not in self._people:
                self._people |= dict.fromkeys(groups[grant.key], grant.principals[0])

    def person(self, signer: str) -> str:
        """The first principal of the key's owner, or else the key's fingerprint."""
        return self._people.get(signer) or fingerprint(signer)

    def objection(self, signer: str, act: Act, now: datetime) -> tuple[str, str] | None:
        """The code and the reason why this key may not do that now."""
        if not (listed := [grant for grant in self.grants if grant.key == signer]):
            return "unknown-signer", "is not among the signers"
        if not (covering := [grant for grant in listed if grant.covers(act)]):
            return "signer-not-allowed", f"lacks the namespace stepseal or stepseal-{act}"
        now = now.replace(microsecond=0)
        if not any((g.after or now) <= now <= (g.before or now) for g in covering):
            return "key-not-valid", "is outside its validity period"
        return None


def _grant(line: str) -> Grant:
    if "\0" in line:
        raise ValueError("it is UTF-16, as PowerShell's >> writes. Save the file as UTF-8")
    if len(re.findall(r"ssh-ed25519\s+AAAAC3", line)) > 1:
        raise ValueError("it holds two keys. Put each signer on a line of their own")
    if not (match := _LINE.fullmatch(line)):
        raise ValueError("expected `NAME [OPTIONS] ssh-ed25519 AAAA...`")
    names = [name.strip() for name in match["names"].strip('"').split(",")]
    if not all(name and name.isprintable() and not re.search(r"[*?!]", name) for name in names):
        raise ValueError("approvals are counted by person, so give names and not patterns")
    is_ours = match["type"] == "ssh-ed25519"
    grant = Grant(names, signer_from_ssh(match["blob"]) if is_ours else f"other {match['blob']}")
    rest, options = match["options"] or "", dict[str, str]()
    while rest:
        if not (option := _OPTION.match(rest)) or option[1].lower() in options:
            known = 'namespaces="...", valid-after="..." and valid-before="..."'
            raise ValueError(f"cannot enforce {rest[:60]}. The options are {known}, each once")
        options[option[1].lower()], rest = option[2], rest[option.end() :]
    grant.namespaces = options.get("namespaces", "*")
    grant.after, grant.before = (_time(options.get(f"valid-{end}")) for end in ("after", "before"))
    return grant


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{8}(?:[0-9]{4}(?:[0-9]{2})?)?)([Zz]?)", text)):
        raise ValueError(f"{text!r} is not a time of the form YYYYMMDD[HHMM[SS]][Z]")
    digits = match[1].ljust(14, "0")
    time = datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}")
    try:
        return time.replace(tzinfo=UTC) if match[2] else time.astimezone()
    except (OverflowError, OSError):
        raise ValueError(f"{text!r} is out of range") from None
