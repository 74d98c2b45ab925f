"""`zoosmith cache`: show the cache, and prune it."""

from dataclasses import asdict

import click

from zoosmith import units
from zoosmith.cli.display import print_json, print_table, say
from zoosmith.cli.errors import outside_errors
from zoosmith.cli.options import json_option


@click.command()
@click.option("--prune", is_flag=True, help="Evict what was used longest ago, until the cache is within its limit.")
@click.option("--limit", metavar="SIZE", help="Prune to this size, such as 5GB. 0 empties the cache.")
@json_option
def cache(prune: bool, limit: str | None, as_json: bool) -> None:
    """Show the cache, or prune it. What a run is using stays."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    from zoosmith.infra.cache import Cache, eviction
    from zoosmith.infra.settings import Settings

    settings = Settings.read()
    try:
        size = settings.cache_limit if limit is None else TypeAdapter(ByteSize).validate_python(limit)
    except ValidationError:
        raise click.BadParameter(f"{limit!r} is not a size such as 5GB", param_hint="--limit") from None
    with outside_errors():
        store = Cache.of(settings)
        if prune or limit is not None:
            eviction.prune(store, size)
        usages = eviction.usage(store)
    if as_json:
        print_json({"limit": settings.cache_limit, "places": list(map(asdict, usages))})
        return
    rows = [(each.address, str(each.blobs), str(each.records), units.size(each.bytes)) for each in usages]
    print_table(("cache", "blobs", "records", "size"), rows)
    say(f"The limit is {units.size(settings.cache_limit)} (ZOOSMITH_CACHE_LIMIT).")
