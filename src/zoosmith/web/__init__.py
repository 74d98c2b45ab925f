"""The dashboard and the JSON API."""

from zoosmith.web.app import create_app
from zoosmith.web.status import Due

__all__ = ["Due", "create_app"]
