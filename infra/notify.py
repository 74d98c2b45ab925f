"""Messages for people, through a Slack-style webhook."""

from html import escape

import httpx

from zoosmith.infra.errors import ServiceError
from zoosmith.infra.redaction import redact
from zoosmith.infra.settings import Settings


def notify(settings: Settings, text: str) -> None:
    """Does nothing unless a webhook is set. Its address is a secret, so the block is never saved to the server."""
    if settings.slack_webhook_url is None:
        return
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    url = settings.slack_webhook_url.get_secret_value()
    block = CustomWebhookNotificationBlock(
        name="zoosmith", url=url, json_data={"text": "{{body}}"}, headers=None, cookies=None
    )
    try:
        block.notify(escape(redact(text), quote=False))  # or <!channel> would ring
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        raise ServiceError(f"a message could not be sent to ZOOSMITH_SLACK_WEBHOOK_URL ({cause})") from None
