import math
import os

import pytest

from zoosmith.infra.cache import Cache, Lease
from zoosmith.infra.cache.eviction import prune, prune_if_needed, usage
from zoosmith.infra.errors import CacheMiss


@pytest.fixture(autouse=True)
def however_full_the_disk(monkeypatch):
    monkeypatch.setattr("zoosmith.infra.cache.eviction._FREE_BYTES", 0)


def fill(cache, *contents):
    """As if each had been used a day after the one before, long ago."""
    with Lease.on(cache) as lease:
        digests = [lease.put([content]) for content in contents]
    for day, digest in enumerate(digests):
        os.utime(cache.blobs / digest, (day * 86400,) * 2)
    return digests


def test_evicts_the_blobs_used_longest_ago_before_any_record(tmp_path):
    cache = Cache(tmp_path)
    cache.write("key", b"record")
    used, _, newest = fill(cache, b"a" * 1000, b"b" * 1000, b"c" * 1000)
    with Lease.on(cache) as lease:
        lease.path(used)
    prune(cache, 2500)
    assert {path.name for path in cache.blobs.iterdir()} == {used, newest} and cache.read("key") == b"record"


def test_never_evicts_what_is_in_use(tmp_path):
    cache = Cache(tmp_path)
    read, _ = fill(cache, b"read", b"idle")
    with Lease.on(cache) as lease:
        in_use = {lease.path(read), lease.path(lease.put([b"written"]))}
        prune(cache, 0)
        assert set(cache.blobs.iterdir()) == in_use and lease.scratch.exists()
    prune(cache, 0)
    assert usage(cache)[0].bytes == 0


def test_gives_up_blobs_but_no_records_when_the_disk_is_short_of_room(tmp_path, monkeypatch):
    cache = Cache(tmp_path)
    cache.write("key", b"record")
    fill(cache, b"blob")
    monkeypatch.setattr("zoosmith.infra.cache.eviction._FREE_BYTES", math.inf)
    monkeypatch.setattr("zoosmith.infra.cache.eviction._FREE_SHARE", 1)
    prune_if_needed(cache, limit=10**9, added_bytes=0)
    assert not list(cache.blobs.iterdir()) and cache.read("key") == b"record"


def test_machines_share_blobs_and_records_and_mend_damage(tmp_path, bucket):
    here, there = (Cache(tmp_path / name, f"{bucket.url}/cache") for name in ("here", "there"))
    sound, damaged = fill(here, b"sound", b"damaged")
    here.write("key", b"record")
    bucket.put(f"cache/blobs/{damaged}", b"rot")

    assert there.read("key") == b"record"
    with Lease.on(there) as lease:
        assert lease.path(sound).read_bytes() == b"sound"
        with pytest.raises(CacheMiss):
            lease.path(damaged)
        lease.put([b"damaged"])
    assert bucket.get(f"cache/blobs/{damaged}") == b"damaged"
    prune(there, 0)
    assert bucket.names("cache") == []
