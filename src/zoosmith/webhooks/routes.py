"""The three routes. A delivery is in the database before it is acknowledged."""

from collections.abc import Callable

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from zoosmith.infra.history.deliveries import store_changes
from zoosmith.infra.settings import Settings
from zoosmith.tasks.zoo.config import Config
from zoosmith.webhooks import authentication
from zoosmith.webhooks.payloads import HubEvent, MlflowEvent, Payload, S3Event

LARGEST_BODY = 1 << 20

_Proof = Callable[[Request, bytes, bytes], bool]


def webhook_router(config: Config, settings: Settings, on_delivery: Callable[[], None]) -> APIRouter:
    router = APIRouter(prefix="/webhooks", tags=["webhooks"])

    async def receive(request: Request, is_genuine: _Proof, kind: type[Payload]) -> JSONResponse:
        if settings.webhook_secret is None:
            raise HTTPException(404, "webhooks are off, since ZOOSMITH_WEBHOOK_SECRET is not set")
        body = await _body(request)
        if not is_genuine(request, body, settings.webhook_secret.get_secret_value().encode()):
            raise HTTPException(401, "the secret or the signature is wrong, or the delivery is too old")
        try:
            payload = kind.model_validate_json(body or b"{}")
        except ValidationError as error:
            first = error.errors()[0]
            raise HTTPException(400, f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}") from None
        changes = await run_in_threadpool(list, payload.changes(config, settings))
        new = await run_in_threadpool(store_changes, request.app.state.database, changes) if changes else 0
        if new:
            on_delivery()
        return JSONResponse(
            {"status": "accepted" if new else "duplicate" if changes else "ignored"}, 202 if new else 200
        )

    @router.post("/mlflow")
    async def mlflow(request: Request) -> JSONResponse:
        """A new model version, signed by MLflow."""
        return await receive(request, authentication.is_from_mlflow, MlflowEvent)

    @router.post("/huggingface")
    async def hugging_face(request: Request) -> JSONResponse:
        """A commit on the Hub, with the secret in X-Webhook-Secret."""
        return await receive(request, authentication.is_from_hub, HubEvent)

    @router.post("/s3")
    async def s3(request: Request) -> JSONResponse:
        """An upload, from MinIO or EventBridge, with the secret in Authorization."""
        return await receive(request, authentication.is_from_s3, S3Event)

    return router


async def _body(request: Request) -> bytes:
    too_large, body = HTTPException(413, f"a delivery may have {LARGEST_BODY:,} bytes at most"), bytearray()
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > LARGEST_BODY:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)
