"""Each sender's own way of showing that it knows the secret."""

import base64
import hmac
import time
from contextlib import suppress

from fastapi import Request

_REPLAY_SECONDS = 300


def is_from_mlflow(request: Request, body: bytes, secret: bytes) -> bool:
    delivery, sent_at = _header(request, "x-mlflow-delivery-id"), _header(request, "x-mlflow-timestamp")
    signature = b"v1," + base64.b64encode(hmac.digest(secret, b".".join((delivery, sent_at, body)), "sha256"))
    if not hmac.compare_digest(_header(request, "x-mlflow-signature"), signature):
        return False
    return sent_at.isdigit() and abs(time.time() - float(sent_at)) <= _REPLAY_SECONDS


def is_from_hub(request: Request, body: bytes, secret: bytes) -> bool:
    given = _header(request, "x-webhook-secret") or request.query_params.get("secret", "").encode()
    return hmac.compare_digest(given, secret)


def is_from_s3(request: Request, body: bytes, secret: bytes) -> bool:
    """MinIO sends a bearer token, but one with a space in it as it is. EventBridge sends an API key or a password."""
    whole = _header(request, "authorization")
    scheme, _, token = whole.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            token = base64.b64decode(token).partition(b":")[2]
    return any([hmac.compare_digest(given, secret) for given in (whole, token)])  # noqa: C419  # no early exit


def _header(request: Request, name: str) -> bytes:
    return request.headers.get(name, "").encode("latin-1")
