"""The API as one table. The server enforces it, and the OpenAPI description is made from it."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from ...verify.claims.policies.plans import Policy, policy_of_text
from ...verify.claims.queue.jobs import Job, State
from ...verify.claims.queue.records import Submission
from ...verify.errors import Refusal
from . import messages as m
from . import views
from .service import Caller, Queue, Role
from .state import Grant

STATUS = {
    "unauthenticated": 401, "revoked": 401, "expired": 401, "enrollment-used": 401,
    "forbidden": 403, "cross-site": 403, "not-found": 404, "unknown-policy": 404,
    "conflict": 409, "stale-lease": 409, "replayed": 409, "wrong-state": 409, "too-large": 413,
    "policy-not-approved": 409, "bad-result": 422,
}  # fmt: skip
"""Other bad input is 400, and any other refusal, such as a full disk, is 503."""


class Page(m.Message):
    state: State | None = None
    before: Annotated[int, Meta(ge=0)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Fence(m.Message):
    fence: Annotated[int, Meta(ge=1)]


class Call(NamedTuple):
    queue: Queue
    caller: Caller
    id: str
    body: Any
    query: Any

    @property
    def job(self) -> Job:
        return self.queue.job(self.caller, self.id)

    @property
    def grant(self) -> Grant:
        if self.caller.grant is None:
            raise Refusal("forbidden", "the owner is no device")
        return self.caller.grant


class Route(NamedTuple):
    """`bytes` stands for a zip file. A route that takes one also takes its own turns."""

    method: str
    path: str
    roles: tuple[Role, ...]
    handler: Callable[[Call], Any]
    takes: Any
    query: Any


ROUTES: list[Route] = []


def _route(
    line: str, *roles: Role, takes: Any = None, query: Any = None
) -> Callable[[Callable[[Call], Any]], Route]:
    def add(handler: Callable[[Call], Any]) -> Route:
        method, path = line.split()
        ROUTES.append(Route(method, path, roles, handler, takes, query))
        return ROUTES[-1]

    return add


@_route("GET /openapi.json", "owner", "submitter", "device")
def describe(_call: Call) -> dict[str, Any]:
    """This description."""
    return openapi()


@_route("GET /api/overview", "owner")
def overview(call: Call) -> m.Overview:
    """The queue's key, its policies, devices and tokens, and how many jobs are in each state."""
    return views.overview(call.queue)


@_route("POST /api/policies", "owner", takes=Policy)
def register_policy(call: Call) -> m.PolicyView:
    """Register an execution policy. A change is a new revision, with an id of its own."""
    return views.policy_view(call.queue.register(call.body))


@_route("POST /api/policies/toml", "owner", takes=m.PolicyText)
def register_policy_text(call: Call) -> m.PolicyView:
    """Register an execution policy from its TOML."""
    policy = policy_of_text(call.body.toml, "the policy")
    return views.policy_view(call.queue.register(policy))


@_route("POST /api/grants", "owner", takes=m.GrantRequest)
def issue_grant(call: Call) -> m.Credential:
    """Issue a device's one-time enrollment, or a submitter's token."""
    return call.queue.grant(call.caller, call.body)


@_route("POST /api/grants/{id}/revoke", "owner")
def revoke_grant(call: Call) -> m.GrantView:
    """Revoke an enrollment, its device, or a token. A job that the device runs needs attention."""
    return views.grant_view(call.queue, call.queue.revoke(call.id))


@_route("POST /api/jobs", "owner", "submitter", takes=Submission)
def submit_job(call: Call) -> m.JobView:
    """Submit a commit. The same external id gives the same job; with other fields, a conflict."""
    return views.job_view(call.queue, call.queue.submit(call.caller, call.body))


@_route("GET /api/jobs", "owner", "submitter", query=Page)
def list_jobs(call: Call) -> m.Jobs:
    """The jobs of the caller's policies."""
    page: Page = call.query
    return views.job_list(call.queue, call.caller, page.state, page.before, page.limit)


@_route("GET /api/jobs/{id}", "owner", "submitter")
def show_job(call: Call) -> m.JobView:
    """One job."""
    return views.job_view(call.queue, call.job)


@_route("GET /api/jobs/{id}/evidence", "owner", "submitter")
def show_evidence(call: Call) -> m.JobEvidence:
    """A job's history, its report and the end of each log."""
    return views.job_evidence(call.queue, call.job)


@_route("GET /api/jobs/{id}/result", "owner", "submitter")
def download_result(call: Call) -> bytes:
    """The bundle that the device signed."""
    return views.device_bundle(call.queue, call.job)


@_route("POST /api/jobs/{id}/export", "owner", "submitter")
def export_job(call: Call) -> bytes:
    """A bundle that the queue signs: the policy, the job's history and the device's bundle."""
    return views.bundle_of(call.queue.project, call.job.id)


@_route("POST /api/jobs/{id}/cancel", "owner", takes=m.Decision)
def cancel_job(call: Call) -> m.JobView:
    """Cancel a job. One that runs is stopped at its device's next heartbeat."""
    return views.job_view(call.queue, call.queue.cancel(call.job, call.body.fence))


@_route("POST /api/jobs/{id}/requeue", "owner", takes=m.Decision)
def requeue_job(call: Call) -> m.JobView:
    """Let a job that needs attention run again."""
    return views.job_view(call.queue, call.queue.requeue(call.job, call.body.fence))


@_route("POST /api/enroll", "enrollment", takes=m.EnrollRequest)
def enroll_device(call: Call) -> m.Signed:
    """Use up an enrollment. The payload is a Welcome."""
    return call.queue.enroll(call.grant, call.body)


@_route("POST /api/leases", "device", takes=m.LeaseRequest)
def take_lease(call: Call) -> m.Offer:
    """Lease the job that has waited longest, if there is one. The payload is an Assignment."""
    return call.queue.lease(call.grant, call.body)


@_route("POST /api/jobs/{id}/heartbeat", "device", takes=m.Heartbeat)
def renew_lease(call: Call) -> m.Signed:
    """Keep a lease, and hear of a cancellation. The payload is a Renewal."""
    return call.queue.heartbeat(call.grant, call.id, call.body)


@_route("POST /api/jobs/{id}/decline", "device", takes=m.Decline)
def decline_job(call: Call) -> m.JobView:
    """Give a lease up without a result. The job then needs attention."""
    return views.job_view(call.queue, call.queue.decline(call.grant, call.id, call.body))


@_route("POST /api/jobs/{id}/result", "device", takes=bytes, query=Fence)
def complete_job(call: Call) -> m.JobView:
    """Hand in the run's bundle, which must name this job, lease, commit and policy."""
    job = call.queue.complete(call.grant, call.id, call.query.fence, call.body)
    with call.queue.turn():
        return views.job_view(call.queue, job)


def openapi() -> dict[str, Any]:
    used = [kind for r in ROUTES for kind in (r.takes, r.query, _gives(r)) if kind]
    kinds = list(dict.fromkeys([m.Error, m.Welcome, m.Assignment, m.Renewal, *used]))
    found, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schemas = dict(zip(kinds, found, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        as_json = {"application/json": {"schema": schemas[kind]}}
        return {"content": {"application/zip": {}} if kind is bytes else as_json}

    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.handler.__name__,
            "summary": route.handler.__doc__,
            "security": [{role: []} for role in route.roles],
            "parameters": list(_parameters(route, components)),
            **({"requestBody": {"required": True, **content(route.takes)}} if route.takes else {}),
            "responses": {
                "200": {"description": "Done, and durable.", **content(_gives(route))},
                "default": {"description": "Refused. `code` is stable.", **content(m.Error)},
            },
        }
    roles = {role: {"type": "http", "scheme": "bearer"} for r in ROUTES for role in r.roles}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stepseal queue", "version": "1"},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": roles},
    }


_REFERENCE = "#/components/schemas/{name}"


def _gives(route: Route) -> Any:
    return route.handler.__annotations__["return"]


def _parameters(route: Route, components: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name in re.findall(r"\{(\w+)\}", route.path):
        yield {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
    if route.query:
        query = components[route.query.__name__]
        for name, schema in query["properties"].items():
            required = name in query["required"]
            yield {"name": name, "in": "query", "required": required, "schema": schema}
