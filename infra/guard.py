"""Who may ask the dashboard and the Prefect server, and from where."""

import base64
import ipaddress
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

NO_FRAMES = "frame-ancestors 'none'"
"""Or another site could lay its own button over ours."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass
class Guard:
    app: ASGIApp
    credential: str | None = field(default=None, repr=False)
    exempt: Sequence[str] = ()
    """Paths that check a secret of their own, with all that lies below them."""
    policy: Callable[[str], str] = lambda path: NO_FRAMES
    """The content security policy of each path."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = self.policy(scope["path"])
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Referrer-Policy"] = "same-origin"
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self.app)(scope, receive, send_with_policy)

    def _refusal(self, scope: Scope) -> Response | None:
        if any(f"{scope['path']}/".startswith(f"{path}/") for path in self.exempt):
            return None
        headers = Headers(scope=scope)
        if self.credential:
            if not _presents(headers, self.credential):
                challenge = {"WWW-Authenticate": 'Basic realm="zoosmith", charset="UTF-8"'}
                return JSONResponse({"detail": "a credential is required"}, 401, challenge)
        # Any site can point its own name at 127.0.0.1, and a browser then takes our pages for that site's.
        elif not is_loopback(re.sub(r":\d+$", "", headers.get("host", ""))):
            return JSONResponse({"detail": "without a credential, this server answers only as localhost"}, 403)
        if scope.get("method") not in ("GET", "HEAD") and _is_from_another_site(headers):
            return JSONResponse({"detail": "another site's page may not change anything"}, 403)
        return None


def _presents(headers: Headers, credential: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "basic" and secrets.compare_digest(given.encode(), base64.b64encode(credential.encode()))


def _is_from_another_site(headers: Headers) -> bool:
    """A browser sends one of these headers, and no page can forge either. Other programs send none."""
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
