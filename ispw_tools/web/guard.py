"""Who may talk to the server: its own pages, on this machine or with its token."""

import secrets
import socket
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_REQUEST_BYTES = 1_000_000
_LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "[::1]"})
_SAFE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    """The names by which the server may be called, and the token that it asks for beyond loopback."""

    names: frozenset[str] = _LOOPBACK_NAMES
    token: str | None = None

    @classmethod
    def for_host(cls, host: str) -> "Access":
        """For a server that listens on `host`."""
        if host.lower() == "localhost" or (_is_address(host) and ip_address(host).is_loopback):
            return cls(_LOOPBACK_NAMES | {host.lower()})
        machine = socket.gethostname().lower()
        return cls(_LOOPBACK_NAMES | {host.lower(), machine, f"{machine}.local"}, secrets.token_urlsafe(24))

    def knows(self, host_header: str) -> bool:
        """Any port will do, since a tunnel changes it. Only a name can be rebound to us by another site."""
        name, _, port = host_header.lower().rpartition(":")
        name = name if port.isdigit() else host_header.lower()
        return name in self.names or bool(self.token and _is_address(name.strip("[]")))

    def admits(self, token: str) -> bool:
        return self.token is None or secrets.compare_digest(token.encode(), self.token.encode())


class Guard:
    """Middleware that refuses strangers and large requests, and tells browsers to trust no other source."""

    def __init__(self, app: ASGIApp, access: Access, dataset_key: str) -> None:
        self._app, self._access, self._dataset_key = app, access, dataset_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SAFE_HEADERS)
            await send(message)

        await (self._answer(Request(scope)) or self._app)(scope, receive, send_safely)

    def _answer(self, request: Request) -> Response | None:
        """What is said instead of the application's answer, if anything."""
        headers = request.headers
        host = headers.get("host", "")
        if not self._access.knows(host) or _from_another_site(request, host):
            return refusal(403, "This server answers only its own pages. Use the address that it printed.")
        # Browsers share cookies between ports, and one machine may serve several datasets.
        cookie = f"ispw-{self._dataset_key}"
        if self._access.token and self._access.admits(request.query_params.get("token", "")):
            welcome = RedirectResponse("/", 303)
            welcome.set_cookie(cookie, self._access.token, httponly=True, samesite="lax")
            return welcome
        if not self._access.admits(request.cookies.get(cookie, "")):
            return refusal(401, "Open the link that the server printed when it last started.")
        if headers.get("x-dataset", self._dataset_key) != self._dataset_key:
            return refusal(503, "This address now serves another dataset.")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MOST_REQUEST_BYTES:
            return refusal(413, f"A request must state its size, of at most {MOST_REQUEST_BYTES:,} bytes.")
        return None


def refusal(status: int, message: str) -> Response:
    """An error as plain text, which reads well both in the pages and in a bare browser tab."""
    return PlainTextResponse(message, status)


def _from_another_site(request: Request, host: str) -> bool:
    """A picture or script that another site embeds is fetched with no Origin. A link to the page is fine."""
    headers = request.headers
    followed_link = headers.get("sec-fetch-mode") == "navigate" and request.scope["path"] == "/"
    embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed_link
    return embedded or headers.get("origin", f"http://{host}") != f"http://{host}"


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
