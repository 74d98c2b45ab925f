"""Our data files are named by their model, a digest of their content, and `.data`. Cheap to import."""

import os
import re

import xxhash

_NAME = re.compile(r"(?P<stem>.*)\.[0-9a-f]{32}\.data", re.DOTALL)
_LONGEST_STEM = 255 - len(f".{'0' * 32}.data")  # in bytes, on the usual file systems


def data_file_name(model_name: str, digest: str) -> str:
    return f"{stem_for(model_name)}.{digest}.data"


def stem_for(model_name: str) -> str:
    """A name that leaves no room for the rest is cut short, and kept apart from others by a digest."""
    encoded = os.fsencode(model_name)
    if len(encoded) <= _LONGEST_STEM:
        return model_name
    mark = f"~{xxhash.xxh3_64_hexdigest(encoded)}"
    return encoded[: _LONGEST_STEM - len(mark)].decode(errors="ignore") + mark


def stem_of(name: str) -> str | None:
    """None if this is no data file of ours."""
    match = _NAME.fullmatch(name)
    return match["stem"] if match else None


def is_our_data_file(name: str) -> bool:
    return stem_of(name) is not None
