"""From a trusted base and a head to an order. Nothing runs here."""

import posixpath
import re
import stat
from hashlib import sha256

from ...ledger.project import Project
from ...ledger.secrets import Redactor, is_secret_name
from ...verify import values
from ...verify.claims.policies import name_for
from ...verify.claims.policies.plans import (
    POLICY_BYTES,
    Mode,
    Plan,
    Policy,
    bad_key,
    plan_of,
    policy_of_text,
    require_short,
)
from ...verify.claims.policies.runs import Order, Planned
from ...verify.errors import BadInput, Malformed, Refusal
from ...verify.names import is_confined, recordable
from ...verify.userfiles import as_text, shaped
from .repository import Repository

DEFAULT_PATHS = {"actions": ".approved/actions.toml", "verify": ".approved/verify.toml"}


def make_order(
    repository: Repository,
    mode: Mode,
    trusted_base: str,
    head: str,
    approved: str | None,
    path: str | None = None,
) -> Order:
    """`approved` is the policy's SHA-256, which an execution policy cannot do without."""
    if approved is not None or mode == "actions":
        approved = (approved or "").lower().removeprefix("sha256:")
        if not re.fullmatch(r"[0-9a-f]{64}", approved):
            hint = "Its owner gets it with: git cat-file blob BASE:POLICY | sha256sum"
            raise BadInput("bad-digest", f"the policy's SHA-256 must be 64 hex digits. {hint}")
    path = posixpath.normpath(path or DEFAULT_PATHS[mode])
    base, head = repository.commit(trusted_base, "trusted base"), repository.commit(head, "head")
    data = _read_policy(repository, base, path)
    found = sha256(data).hexdigest()
    if approved not in (None, found):
        message = f"{path} at {base[:12]} has SHA-256 {found}, and the approved one is {approved}."
        raise Refusal("policy-not-approved", f"{message} Ask its owner to review the change.")
    as_text(data, path)
    source = data.decode()  # With its BOM, if any, so that the text has the digest.
    plan = approvable(policy_of_text(source, path), path, data)
    if plan.mode != mode:
        other = "checks" if mode == "actions" else "actions"
        raise bad_key(path, "mode", f'is "{plan.mode}". That is a policy for `stepseal {other}`.')
    return Order(recordable(path), source, found, approved is not None, base, head, plan)


def _read_policy(repository: Repository, base: str, path: str) -> bytes:
    if not is_confined(path):
        raise BadInput("bad-policy", f"the policy's path must lie inside the repository: {path}")
    entries = repository.entries(base, path)
    if len(entries) != 1 or not stat.S_ISREG(entries[0].mode):
        message = f"the trusted base {base[:12]} has no file {path}. A policy counts only once it"
        raise BadInput("no-policy", f"{message} is committed there; --policy names another path.")
    require_short(entries[0].size, path)
    return repository.read(entries[0])


def read_policy(path: str) -> Policy:
    """From a TOML or .json file, not from a commit."""
    with open(path, "rb") as file:
        require_short(len(data := file.read(POLICY_BYTES + 1)), path)
    text = as_text(data, path)
    if not path.lower().endswith(".json"):
        return policy_of_text(text, path)
    try:
        return shaped(values.parse(text.encode()), Policy, path)
    except Malformed as error:
        raise BadInput("bad-file", f"{path} is {error}") from None


def approvable(policy: Policy, source: str, text: bytes = b"") -> Plan:
    """Its plan, unless it or its `text` holds what could not be erased from the record."""
    plan = plan_of(policy, source)
    reason = "looks like a secret. A policy goes on the record, and a contributor's code reads it."
    for at, step in enumerate(plan.steps):
        key = f"{'steps' if plan.mode == 'actions' else 'checks'}[{at}]"
        for name, value in step.env.items():
            is_switch = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off")
            if Redactor({}).find(value.encode()) or (is_secret_name(name) and not is_switch):
                raise bad_key(source, f"{key}.env.{name}", reason)
        (redactor := Redactor({})).command(step.argv)  # It learns `--password VALUE` from this.
        if redactor.find(" ".join(step.argv).encode()):
            raise bad_key(source, f"{key}.argv", reason)
    if kind := Redactor().find(text + values.encode(policy)):
        message = f"{source} holds {kind}, and its text goes on the record. Take it out"
        raise BadInput("bad-policy", f"{message}, or unset a variable that only looks secret.")
    return plan


def record_plan(project: Project, order: Order) -> str:
    """Returns the id of the plan's stream."""
    return project.ledger.append([Planned(name_for(order, planned=True), order)])[0].stream
