"""Which zoo a result is of. Its report says so by a digest, since reports hold no addresses."""

import json

from infra.cache import Cache, key_of
from infra.storage import WritableStore
from tasks.memory import recall, remember

REMEDY = "choose another destination, or pass --replace"


def mark_of(source: str) -> dict[str, str]:
    """The section that a zoo adds to its reports."""
    return {"zoo": key_of(source)}


def remember_owner(cache: Cache, store: WritableStore, report: str, version: str, source: str) -> None:
    remember(cache, _key(store, report, version), mark_of(source)["zoo"])


def is_of_another_zoo(cache: Cache, store: WritableStore, report: str, version: str | None, source: str) -> bool:
    """Each version of a report is read at most once. One that is damaged, or from `zoosmith optimize`, is nobody's."""
    if version is None:
        return False
    owner = recall(cache, _key(store, report, version), str)
    if owner is None:
        try:
            owner = str(json.loads(store.read(report) or b"")["zoo"])
        except (ValueError, LookupError, TypeError):
            owner = ""
        remember(cache, _key(store, report, version), owner)
    return owner not in ("", mark_of(source)["zoo"])


def _key(store: WritableStore, report: str, version: str) -> str:
    return key_of("owner", store.address, report, version)
