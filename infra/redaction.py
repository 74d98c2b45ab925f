"""Takes secrets out of text that is about to be stored or shown."""

import os
import re
from typing import Any

_SECRET_NAME = re.compile(r"SECRET|PASSWORD|TOKEN|CREDENTIAL|AUTH_STRING|API_KEY|ACCESS_KEY|WEBHOOK_URL", re.IGNORECASE)
_SHORTEST_SECRET = 8  # anything shorter would match ordinary words
_IN_URLS = re.compile(
    r"(?<=://)[^/\s]+(?=@)|(?P<key>[?&][\w-]{0,40}(?:secret|password|token|signature|credential|key)[\w-]{0,40}=)[^&\s]+",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """Of the values of the environment's secrets, and of credentials in URLs."""
    for name in filter(_SECRET_NAME.search, os.environ):
        if len(secret := os.environ[name]) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return redact_urls(text)


def redact_urls(text: str) -> str:
    """For addresses that identify something, and so must read the same in every environment."""
    return _IN_URLS.sub(r"\g<key>***", text)


def redact_json(value: Any) -> Any:
    match value:
        case str():
            return redact_urls(value)
        case dict():
            return {key: redact_json(item) for key, item in value.items()}
        case list() | tuple():
            return [redact_json(item) for item in value]
    return value
