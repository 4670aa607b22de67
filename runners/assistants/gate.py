"""Asking the gate about an action. It decides and records; it never performs the action."""

import os
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, structs

from ...ledger.files import PathLike
from ...ledger.keys import config_path
from ...ledger.project import Project
from ...ledger.secrets import credential_files, is_private_key
from ...verify.claims.gate import Answer, Decided, Kind, Method, Place, Policy, decide
from ...verify.errors import Refusal
from ...verify.events import Ref
from ...verify.names import is_within
from ...verify.userfiles import shaped
from .. import boundary
from .keeping import keep, redactor_of


class Action(Struct):
    kind: Kind
    subject: str
    decision: Answer
    rule: str


class Decision(Action):
    """True only if allowed or approved, so `if gate.check(...)` cannot take `ask` for a yes."""

    approved: bool | None
    ref: Ref

    def __bool__(self) -> bool:
        return self.decision == "allow" or self.approved is True


class Gate:
    """`approve` answers the questions that the gate asks. Without it, `ask` means no."""

    def __init__(
        self,
        project: Project,
        policy: Policy | None = None,
        approve: Callable[[Action], bool] | None = None,
    ) -> None:
        self.project, self.approve = project, approve
        self.policy = shaped(structs.asdict(policy or Policy()), Policy, "the gate's policy")

    def check(
        self, kind: Kind, subject: PathLike, *, method: str = "GET", ask: bool = False
    ) -> Decision:
        """Decide on reading, writing or deleting a path, requesting a URL, or running code.

        With `ask`, a question is put to `approve`, and its answer is recorded too.
        """
        kind, method = shaped((kind, method.upper()), tuple[Kind, Method], "the kind and method")
        place = None if kind in ("network", "code") else self._place(os.fspath(subject))
        text = redactor_of(self.project).text(os.fspath(subject))
        digest, approved = keep(self.project, text, "the action"), None
        decision, rule = decide(kind, text, place, method, self.policy)
        if ask and decision == "ask" and self.approve:
            approved = self.approve(Action(kind, text, decision, rule)) is True
        body = Decided(kind, digest, self.policy, decision, rule, place, method, approved)
        ref = self.project.ledger.append([body])[0].ref
        return Decision(kind, text, decision, rule, approved, ref)

    def require(self, kind: Kind, subject: PathLike, *, method: str = "GET") -> Decision:
        """As `check`, but raises unless the action is allowed or approved."""
        if not (decision := self.check(kind, subject, method=method, ask=True)):
            word = "denied" if decision.decision == "deny" else "unapproved"
            message = f"{kind} {decision.subject:.200} is {word} ({decision.rule})"
            raise Refusal(f"action-{word}", message)
        return decision

    def _place(self, path: str) -> Place:
        root = self.project.root
        try:
            path = os.path.expanduser(path)
            if is_within(root, os.path.realpath(os.path.join(root, path))):
                return "root"
            place = boundary.confine(root, path)
        except (Refusal, ValueError):
            return "outside"
        if any(is_within(place, os.path.realpath(p)) for p in (self.project.store, config_path())):
            return "outside"
        if os.path.isdir(place):
            return "folder"
        return "credential" if credential_files([path, place]) or _is_key(place) else "file"


def _is_key(place: str) -> bool:
    if os.path.isfile(place):
        with suppress(OSError), open(place, "rb") as file:
            return is_private_key(file.read(1000))
    return False
