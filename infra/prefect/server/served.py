"""The Prefect server of `zoosmith serve`, which has a UI and a scheduler, and which browsers reach."""

import asyncio
from dataclasses import dataclass

from prefect.server.api.server import create_app
from prefect.settings import get_current_settings
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zoosmith.infra.guard import Guard

_TRIES = 100
_PAUSE_SECONDS = 0.05


def served_app() -> ASGIApp:
    """With a credential, Prefect asks for it itself, in a header that no browser adds of its own accord."""
    has_credential = get_current_settings().server.api.auth_string is not None
    return Guard(_Patient(create_app()), exempt=[""] if has_credential else [])


@dataclass
class _Patient:
    """While it records tasks in SQLite, the server refuses other writes with 503. Its UI does not ask again."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received: list[Message] = []
        for _ in range(_TRIES if scope["type"] == "http" else 0):
            if await self._answers(scope, received, receive, send):
                return
            await asyncio.sleep(_PAUSE_SECONDS)
        await self.app(scope, _replaying(received, receive), send)

    async def _answers(self, scope: Scope, received: list[Message], receive: Receive, send: Send) -> bool:
        is_busy = False

        async def send_unless_busy(message: Message) -> None:
            nonlocal is_busy
            if not (is_busy := is_busy or message.get("status") == 503):
                await send(message)

        try:
            await self.app(dict(scope), _replaying(received, receive), send_unless_busy)
        except Exception:
            if not is_busy:  # Starlette raises the error again once it has answered
                raise
        return not is_busy


def _replaying(received: list[Message], receive: Receive) -> Receive:
    earlier = received.copy()

    async def replay() -> Message:
        if earlier:
            return earlier.pop(0)
        received.append(message := await receive())
        return message

    return replay
