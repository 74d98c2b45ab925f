"""Digests of source code, by which caches tell that it has changed. Nothing is imported to take one."""

import re
import sysconfig
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import xxhash

from zoosmith.optimizer.errors import ModelError

_IMPORTED = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., ]+))", re.MULTILINE)


def digest_of_sources(files: Iterable[Path]) -> str:
    """The same on every machine, wherever the files lie."""
    digest = xxhash.xxh3_128()
    for file in sorted(files):
        digest.update(file.name.encode() + xxhash.xxh3_128_digest(file.read_bytes()))
    return digest.hexdigest()


def plugin_sources(plugin: str) -> set[Path]:
    """Its whole top-level package, with the modules and packages beside that which it imports."""
    top = plugin.partition(".")[0]
    spec = find_spec(top) if top.isidentifier() else None
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    if not any(Path(place).exists() for place in places if place):
        raise ModelError(f"cannot find the plugin {plugin}: install it, or put it beside zoosmith.toml")
    # What lies beside an installed package is other people's libraries.
    roots = list({str(Path(place).parent) for place in places} - {sysconfig.get_path("purelib")})
    files, seen = _files_in(places), {top, "zoosmith"}
    for file in files:
        for name in (name for match in _IMPORTED.findall(file.read_bytes()) for name in b" ".join(match).split(b",")):
            if (imported := "".join(re.findall(r"\w+", name.decode())[:1])) not in seen:
                seen.add(imported)
                if other := PathFinder.find_spec(imported, roots):
                    files += _files_in(other.submodule_search_locations or [other.origin or ""])
    return set(files)


def _files_in(places: Iterable[str]) -> list[Path]:
    return [file for place in map(Path, places) for file in (place.rglob("*.py") if place.is_dir() else [place])]
