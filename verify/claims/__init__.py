"""Event types and the pure derivations that judge them, one family to a module.

A family's module may define `judge(stream, evidence) -> Iterable[Problem]`. `verify` calls it
for each stream that holds one of the family's events. Problems under check C7 fail `claims`;
those under O3 fail `outcome` if the stream is behind a subject. It may also define
`notes(stream) -> Iterable[str]`, for what a recipient should know of a stream that passes.
"""

# The part of an event's type before the dot, and the module that defines it.
FAMILIES = {
    "ledger": "housekeeping",
    "bundle": "exports",
    "step": "steps",
    "waiver": "freshness",
    "reproduction": "reproductions",
    "baseline": "baselines",
    "env": "environments",
    "kernel": "kernels",
    "fetch": "fetches",
    "job": "jobs",
    "task": "tasks",
    "policy": "policies",
    "queue": "queue",
    "suite": "suites",
    "acceptance": "acceptance",
    "delegation": "delegation",
    "deliverable": "deliverables",
    "bringup": "bringup",
    "gate": "gate",
    "review": "reviews",
    "corpus": "scores",
    "agent": "agents",
}
