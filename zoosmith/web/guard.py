"""Who may ask, and from where."""

import base64
import ipaddress
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

API_DOCS = "/api/docs"

# No frames, or another site could lay its own button over ours. The charts set styles inline.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:;"
    " frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
)
_DOCS_POLICY = f"{_POLICY}; script-src 'self' 'unsafe-inline'"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass
class Guard:
    app: ASGIApp
    credential: str | None = field(repr=False)
    exempt: Sequence[str]
    """Paths, with all that lies below them."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _DOCS_POLICY if scope["path"] == API_DOCS else _POLICY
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
            return JSONResponse({"detail": "without a credential, the dashboard answers only as localhost"}, 403)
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
