"""One HTTP request. Retries, redirects and pacing are the client's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from typing import Self

from msgspec import Struct

from ...verify.errors import Refusal, missing_extra

_SILENCE_SECONDS = 60


class Reply(Struct):
    status: int
    body: bytes | Iterable[bytes] = b""
    headers: Mapping[str, str] = {}
    """By lower-case name."""
    decoded: bool = False
    """Whether `body` is no longer the bytes as they were received."""


Transport = Callable[[str], Reply]
"""GETs a URL. Raises `OSError`, also while the body is read, for a fault that may pass."""


class Http:
    """The real transport, which keeps its connection between pages."""

    def __init__(self, *, decode: bool) -> None:
        if find_spec("httpx") is None:
            raise missing_extra("fetch", "fetching")
        import ssl
        from importlib.metadata import version

        import httpx

        headers = {"User-Agent": f"stepseal/{version('stepseal')}", "Accept-Encoding": "identity"}
        trusted = ssl.create_default_context()
        self._client = httpx.Client(headers=headers, timeout=_SILENCE_SECONDS, verify=trusted)
        self._decode = decode

    def __call__(self, url: str) -> Reply:
        import httpx

        try:
            response = self._client.send(self._client.build_request("GET", url), stream=True)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Refusal("bad-url", f"the address is not valid: {error}") from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Refusal("bad-certificate", f"the server is not trusted: {error}") from None
            raise OSError(str(error) or type(error).__name__) from None
        # One layer of these two grows a chunk a thousandfold at most. Others have no such bound.
        decoded = self._decode and response.headers.get("content-encoding") in ("gzip", "deflate")

        def chunks() -> Iterator[bytes]:
            try:
                yield from response.iter_bytes() if decoded else response.iter_raw()
            except httpx.HTTPError as error:
                raise ConnectionError(str(error) or type(error).__name__) from None
            finally:
                response.close()

        return Reply(response.status_code, chunks(), dict(response.headers), decoded)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
