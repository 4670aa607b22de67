"""The queue over HTTP.

No route reads a cookie, so a browser has no credential that another site could make it send.
Requests from other origins, and for other host names, are refused all the same.
"""

import signal
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import uvicorn
from starlette import routing
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...verify import values
from ...verify.claims.queue.results import RESULT_BYTES
from ...verify.errors import BadInput, Refusal, StepsealError
from . import messages as m
from .client import check_url, is_loopback
from .routes import ROUTES, STATUS, Call, Route
from .service import Caller, Queue

JSON_BYTES = 256 << 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# The sign-in page. It is the same for every queue, and holds nothing of this one.
_CONSOLE = {
    "/": ("index.html", "text/html"),
    "/console.js": ("console.js", "text/javascript"),
    "/console.css": ("console.css", "text/css"),
}
Endpoint = Callable[[Request], Awaitable[Response]]


def _check_origin(request: Request, url: str) -> None:
    host, ours = request.headers.get("host", "").lower(), urlsplit(url)
    name = host.rpartition(":")[0] if host[-1:] != "]" and ":" in host else host
    if name.strip("[]") != ours.hostname and not is_loopback(name.strip("[]")):
        raise Refusal("cross-site", f"this queue answers at {url} only")
    origin = request.headers.get("origin")
    site = request.headers.get("sec-fetch-site", "none")
    if origin not in (None, f"{ours.scheme}://{host}", url) or site not in ("same-origin", "none"):
        raise Refusal("cross-site", "requests from other sites are refused")


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = Refusal("too-large", f"the request is over the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > limit:
            raise too_large
    return bytes(data)


def _endpoint(queue: Queue, route: Route) -> Endpoint:
    def admit(secret: str) -> Caller:
        caller = queue.identify(secret)
        if caller.role not in route.roles:
            raise Refusal("forbidden", f"this is for the {' or '.join(route.roles)} only")
        return caller

    def admit_alone(secret: str) -> Caller:
        with queue.turn():
            return admit(secret)

    def answer(request: Request, secret: str, data: bytes) -> Any:
        with queue.turn():
            caller, query = admit(secret), None
            if route.query:
                try:
                    query = msgspec.convert(dict(request.query_params), route.query, strict=False)
                except msgspec.ValidationError as error:
                    raise BadInput("malformed", str(error)) from None
            body = data if route.takes in (None, bytes) else values.decode(data, route.takes)
            call = Call(queue, caller, request.path_params.get("id", ""), body, query)
            if route.takes is not bytes:
                return route.handler(call)
        return route.handler(call)

    async def endpoint(request: Request) -> Response:
        _check_origin(request, queue.url)
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal("unauthenticated", "give a token, as `Authorization: Bearer TOKEN`")
        if route.takes is bytes:  # A stranger does not get to send that much.
            await run_in_threadpool(admit_alone, secret)
        data = await _read_body(request, RESULT_BYTES if route.takes is bytes else JSON_BYTES)
        result = await run_in_threadpool(answer, request, secret, data)
        if isinstance(result, bytes):
            return Response(result, 200, _HEADERS, "application/zip")
        return Response(values.encode(result), 200, _HEADERS, "application/json")

    return endpoint


def _page(name: str, media_type: str) -> Endpoint:
    data = (Path(__file__).with_name("console") / name).read_bytes()

    async def endpoint(_request: Request) -> Response:
        return Response(data, 200, _HEADERS, media_type)

    return endpoint


async def _refusal(_request: Request, error: Exception) -> Response:
    if isinstance(error, StepsealError):
        code, message = error.code, error.message
        status = STATUS.get(code, 400 if isinstance(error, BadInput) else 503)
    elif isinstance(error, HTTPException):
        code, message, status = "no-route", error.detail, error.status_code
    else:
        code, message, status = "unavailable", "the queue could not finish the request", 503
    headers = _HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    body = values.encode(m.Error(False, m.ErrorDetail(code, message)))
    return Response(body, status, headers, "application/json")


def application(queue: Queue) -> Starlette:
    routes = [routing.Route(r.path, _endpoint(queue, r), methods=[r.method]) for r in ROUTES]
    routes += [routing.Route(path, _page(*page)) for path, page in _CONSOLE.items()]
    handled = (StepsealError, HTTPException, ClientDisconnect, OSError)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, _refusal))


def check_address(host: str, url: str | None, certificate: str | None, key: str | None) -> None:
    if key and not certificate:
        raise BadInput("no-tls", "--tls-key needs --tls-cert")
    if not is_loopback(host) and not certificate:
        message = f"{host} is not a loopback address, and tokens would cross the network bare."
        raise Refusal("no-tls", f"{message} Give --tls-cert and --tls-key.")
    if url:
        check_url(url)
    elif host in ("0.0.0.0", "::", ""):
        raise BadInput("no-url", f"say with --url where callers reach {host}")


def serve(
    queue: Queue,
    host: str,
    port: int,
    ready: Callable[[], None],
    *,
    url: str | None = None,
    certificate: str | None = None,
    key: str | None = None,
) -> None:
    """Answer until interrupted. `ready` is called once connections are accepted."""
    check_address(host, url, certificate, key)
    config = uvicorn.Config(
        application(queue), ssl_certfile=certificate, ssl_keyfile=key, log_level="error",
        access_log=False, server_header=False, proxy_headers=False, lifespan="off", ws="none",
        timeout_graceful_shutdown=10,
    )  # fmt: skip
    try:
        config.load()
    except OSError as error:
        raise BadInput("bad-tls", f"cannot use {certificate} and its key: {error}") from None
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        message = f"cannot listen on {host}, port {port}: {error}. Check --host and --port."
        raise Refusal("cannot-listen", message) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        place = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        queue.url = check_url(url or f"{'https' if certificate else 'http'}://{place}")
        server = uvicorn.Server(config)
        # The server raises a signal again once it has stopped, and finds these handlers.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        ready()
        server.run([listener])
