"""Access control: on loopback, a check of the Host and Origin headers; on any other address, an API key."""

import ipaddress
import secrets
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gofa.errors import GofaError

KEY_VARIABLE = "GOFA_API_KEY"
MIN_KEY_CHARACTERS = 16
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


class HttpError(Exception):
    """A rejected request, with its HTTP `status`. `param` names the invalid field."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param = status, param


def is_loopback(host: str) -> bool:
    """The only host name accepted is `localhost`, since any other may resolve differently later."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def format_url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


@dataclass(frozen=True)
class AccessPolicy:
    """`allowed_hosts` are the host names under which a local reverse proxy forwards requests."""

    host: str = "127.0.0.1"
    key: str | None = None
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.key is None and (self.allowed_hosts or not is_loopback(self.host)):
            exposed_host = self.allowed_hosts[0] if self.allowed_hosts else self.host or "every address"
            raise GofaError(f"other machines could reach {exposed_host}, so it needs a key: set {KEY_VARIABLE}")
        if self.key is not None and not (
            len(self.key) >= MIN_KEY_CHARACTERS and all("!" <= c <= "~" for c in self.key)
        ):
            raise GofaError(f"the key must be {MIN_KEY_CHARACTERS} or more ASCII characters, without spaces")

    def listen(self, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, port), family=family, backlog=1024)
        except OSError as error:
            raise GofaError(
                f"cannot listen on {format_url_host(self.host)}:{port}: {error.strerror or error}"
            ) from error
        # Connections inherit this. Without it, a reply's body would wait 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def check_request(self, headers: Mapping[str, str], *, needs_key: bool) -> None:
        """Raise `HttpError` for a request that is not allowed.

        A web page can make a browser call loopback, by DNS rebinding or across origins, so both headers are checked.
        """
        host = headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        host_names = (*_LOOPBACK_NAMES, format_url_host(self.host), *self.allowed_hosts)
        if is_loopback(self.host) and name not in map(str.lower, host_names):
            raise HttpError(421, "this server does not answer to that host name; behind a proxy, give it --allow-host")
        if self.key is None:
            if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
                raise HttpError(403, "requests from other sites' pages are not answered")
        elif needs_key:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode(), self.key.encode()):
                raise HttpError(401, "the key is missing or wrong: send it as `Authorization: Bearer KEY`")
