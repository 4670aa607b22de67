"""The action gate: allow, ask or deny, as a pure function of an action and a policy."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from msgspec import Meta

from ..digests import FileDigest
from ..errors import Malformed, Problem
from ..events import Body, Data, Stream
from ..evidence import Evidence
from .documents import required

Kind = Literal["read", "write", "delete", "network", "code"]
Answer = Literal["allow", "ask", "deny"]
Place = Literal["file", "credential", "folder", "root", "outside"]
Method = Annotated[str, Meta(pattern=r"\A[A-Z]{1,16}\Z")]

SCIENCE_HOSTS = (
    "ncbi.nlm.nih.gov", "uniprot.org", "rcsb.org", "ensembl.org", "ebi.ac.uk", "openalex.org",
    "arxiv.org",
)  # fmt: skip

# All are ASCII patterns, since what counts as a letter elsewhere grows with each Python.
_NAME = r"[\w\x80-\U0010ffff]"
_URL = r"(?ai)(https?)://([a-z0-9.-]+)(?::[0-9]{1,5})?(?:[/?#](?u:[^\s\\])*)?"
_MASKED = rf"(?a)\[masked|\$\{{{_NAME}+\}}"
_SECRET = (
    r"(?a)\.ssh\b|\bid_(?:rsa|dsa|ecdsa|ed25519)\b|\.aws\b|\.netrc\b|\.pgpass\b|\.git-credentials\b"
    r"|(?<!\w)\.env\b|\.(?:pem|p12|pfx)\b|PRIVATE KEY|/etc/shadow|STEPSEAL_KEY|config/stepseal"
    # Narrower than in a URL, since `table[masked]` and `f"${n}$"` are ordinary code.
    r"|\[masked [A-Za-z ]{1,30}\]|:\[masked\]@"
    rf"|\$\{{(?={_NAME}{{0,99}}(?i:key|pass|auth|pat|pwd|credential|secret|dsn|token)){_NAME}+\}}"
)
_NETWORK = (
    r"(?a)\b(?:requests|httpx|aiohttp|urllib3?|urlopen|socket|smtplib|ftplib|paramiko|http\.client"
    r"|curl|wget|scp|rsync|httr2?|download\.file)\b|\b(?:https?|ftp)://"
)
_DELETE = r"(?a)\brm\s|\b(?:rmtree|rmdir|unlink|shred|os\.remove|file\.remove|removedirs)\b"
_BROAD_DELETE = (
    r"""(?a)(?:\brm(?:\s+-[\w-]{1,30}){1,8}\s+|\b(?:rmtree|unlink)\(\s*)"""
    r"""["']?(?:/|~/?|\$HOME/?|\.{1,2}/?|(?=\*))\*?(?:["'\s);&|]|\Z)|\bmkfs\b|\bof=/dev/[snvh]"""
)


class Policy(Data, omit_defaults=False):
    """`network` off denies every request. `egress` off denies hosts that are not in `hosts`.

    It is recorded whole, so that a later release may change the defaults.
    """

    network: bool = True
    egress: bool = True
    hosts: tuple[str, ...] = SCIENCE_HOSTS


class Decided(Body):
    """`subject` holds the path, URL or code. `place` is what a path turned out to be.

    `approved` is the answer to an `ask`, if anyone was asked.
    """

    TYPE = "gate.decided"
    CLOSES = True

    name: Kind
    subject: FileDigest
    policy: Policy
    decision: Answer
    rule: str
    place: Place | None = None
    method: Method = "GET"
    approved: bool | None = None

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("action", self.subject)]

    @property
    def permits(self) -> bool:
        return self.decision == "allow" or self.approved is True


def decide(
    kind: Kind, subject: str, place: Place | None, method: str, policy: Policy
) -> tuple[Answer, str]:
    """The answer, and the rule that gave it. Secrets in `subject` are masked already."""
    if kind == "code":
        return _of_code(subject, policy)
    if kind == "network":
        return _of_request(subject, method, policy)
    if kind == "delete" and place == "root":
        return "deny", "broad-delete"
    if place in (None, "outside"):
        return "deny", "workspace-boundary"
    if kind == "delete":
        return "ask", "delete"
    return ("ask", "credential") if place == "credential" else ("allow", "inside-workspace")


def _of_request(url: str, method: str, policy: Policy) -> tuple[Answer, str]:
    if not policy.network:
        return "deny", "network-off"
    if re.search(_MASKED, url):
        return "deny", "exfiltration"
    if (parts := re.fullmatch(_URL, url)) is None:
        return "deny", "bad-url"
    if not any(f".{parts[2].lower()}".endswith(f".{host.lower()}") for host in policy.hosts):
        return ("ask", "unlisted-host") if policy.egress else ("deny", "egress-off")
    if method not in ("GET", "HEAD") or parts[1].lower() != "https":
        return "ask", "not-a-plain-read"
    return "allow", "listed-host"


def _of_code(code: str, policy: Policy) -> tuple[Answer, str]:
    secret, network = re.search(_SECRET, code), re.search(_NETWORK, code)
    if re.search(_BROAD_DELETE, code):
        return "deny", "broad-delete"
    if secret and network:
        return "deny", "exfiltration"
    if network and not (policy.network and policy.egress):
        return "deny", "egress-off" if policy.network else "network-off"
    if secret or network:
        return "ask", "credential" if secret else "network"
    return ("ask", "delete") if re.search(_DELETE, code) else ("allow", "no-finding")


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    body = stream.last(Decided)
    if body is None or len(stream.events) > 1:
        raise Malformed("a decision is a stream of its own")
    if body.approved is not None and body.decision != "ask":
        raise Malformed("only a question can be approved")
    subject = required(evidence, body.subject, "the action").decode(errors="replace")
    answer = decide(body.name, subject, body.place, body.method, body.policy)
    if answer != (body.decision, body.rule):
        message = f"it states {body.decision}, but the rules give {answer[0]} ({answer[1]})"
        yield Problem("C7", "false-decision", stream.label, message)
