"""Posting JSON to exactly one address. A redirect is a failure, never followed."""

import re
import time
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException, HTTPResponse

from ..verify.claims.documents import DOCUMENT_BYTES
from ..verify.errors import Refusal

_TRANSIENT = (408, 429, 500, 502, 503, 504)


class _AsItIs(urllib.request.HTTPErrorProcessor):
    """Hands on every answer, so that none is taken for a redirect."""

    def http_response(self, request: object, response: HTTPResponse) -> HTTPResponse:
        return response

    https_response = http_response


def is_local(url: str) -> bool:
    return bool(re.match(r"https?://(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?(?:/|\Z)", url))


def post(
    url: str, body: bytes, headers: Mapping[str, str], timeout: float, *, retries: int = 0
) -> bytes:
    """The answer's body. Raises `Refusal` unless its status is 2xx."""
    headers = {"Content-Type": "application/json", "User-Agent": "stepseal", **headers}
    # What is meant for this machine may hold a key in the clear, and must not reach a proxy.
    proxies = urllib.request.ProxyHandler({} if is_local(url) else None)
    opener, attempt = urllib.request.build_opener(_AsItIs, proxies), 0
    while True:
        try:
            with opener.open(urllib.request.Request(url, body, headers), timeout=timeout) as answer:
                data = answer.read(DOCUMENT_BYTES + 1)
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise Refusal("unreachable", f"cannot reach {url}: {cause}") from None
        if len(data) > DOCUMENT_BYTES:
            message = f"the answer of {url} is over the limit of {DOCUMENT_BYTES >> 20} MiB"
            raise Refusal("too-large", message)
        if 200 <= answer.status < 300:
            return data
        if answer.status not in _TRANSIENT or attempt == retries:
            said = data[:500].decode(errors="replace")
            raise Refusal("http-error", f"{url} answered {answer.status} {said}".strip())
        wait = answer.headers.get("Retry-After", "")
        time.sleep(min(60, float(wait)) if wait.isdecimal() else 2**attempt / 2)
        attempt += 1
