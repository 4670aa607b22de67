"""Calling a queue. It follows no redirect and uses no proxy, so a token goes nowhere else."""

import re
import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TypeVar

from ...verify import values
from ...verify.errors import BadInput, Malformed, Refusal
from . import messages as m

T = TypeVar("T")
_ANSWER_BYTES = 128 << 20


class Unreachable(Refusal):
    """The request may or may not have taken effect."""


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"


def check_url(url: str) -> str:
    """`url` in one spelling, if a token may be sent there."""
    pattern = r"(https?)://([a-z0-9._-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?"
    found = re.fullmatch(pattern, url := url.lower().removesuffix("/"))
    if not found or int(found[3] or 0) > 65535 or ("[" in url and not _address(found[2][1:-1])):
        raise BadInput("bad-url", "a queue's address looks like https://HOST:PORT, with no more")
    if found[1] == "http" and not is_loopback(found[2].strip("[]")):
        raise Refusal("no-tls", f"{url} is not on this machine, so it must be https")
    return url


class Client:
    def __init__(self, url: str, secret: str, authority: str | None = None) -> None:
        """`authority` is the PEM text of the certificates to trust, in place of the system's."""
        self.url = check_url(url)
        if not re.fullmatch(r"[!-~]+", secret):
            raise BadInput("bad-token", "this is not a token: that is one word, such as ssq_1f...")
        self._secret = secret
        try:
            if authority == "":  # `ssl` would fall back to the system's authorities.
                raise ValueError("it is empty")
            is_tls = self.url.startswith("https")
            self._tls = ssl.create_default_context(cadata=authority) if is_tls else None
        except (OSError, ValueError, TypeError) as error:
            raise BadInput("bad-tls", f"the authority is no PEM certificate: {error}") from None

    def fetch(self, line: str, body: object = None, timeout: float = 60) -> bytes:
        """`line` is a method and a path. The queue's refusal is raised with its own code."""
        address = self.url.partition("://")[2]
        connection = (
            HTTPSConnection(address, timeout=timeout, context=self._tls)
            if self._tls
            else HTTPConnection(address, timeout=timeout)
        )
        headers = {
            "Authorization": f"Bearer {self._secret}",
            "Content-Type": "application/zip" if isinstance(body, bytes) else "application/json",
        }
        data = body if body is None or isinstance(body, bytes) else values.encode(body)
        method, path = line.split(" ", 1)
        try:
            with closing(connection):
                connection.request(method, path, data, headers)
                response = connection.getresponse()
                answer = response.read(_ANSWER_BYTES)
                if response.length:
                    raise HTTPException("the answer was cut short")
        except ssl.SSLCertVerificationError as error:
            message = f"the certificate of {self.url} is not trusted: {error.verify_message}"
            raise Refusal("bad-tls", f"{message}. --ca names a private authority.") from None
        except (OSError, HTTPException, UnicodeError) as error:
            raise Unreachable("unreachable", f"cannot reach {self.url}: {error}") from None
        if response.status == 200:
            return answer
        try:
            said = values.decode(answer, m.Error).error
        except Malformed:
            said = m.ErrorDetail("unreachable", f"{self.url} answered {response.status}")
        if response.status >= 500:
            raise Unreachable(said.code, said.message)
        raise (BadInput if response.status == 400 else Refusal)(said.code, said.message)

    def call(self, line: str, kind: type[T], body: object = None, timeout: float = 60) -> T:
        try:
            return values.decode(self.fetch(line, body, timeout), kind)
        except Malformed as error:
            raise Refusal("no-queue", f"{self.url} does not answer as a queue: {error}") from None
