"""The cache: small records by key, and blobs named by their content. Anything in it may be lost at any time."""

from zoosmith.infra.cache.blobs import Lease
from zoosmith.infra.cache.digests import digest_of_file, key_of
from zoosmith.infra.cache.layout import Cache

__all__ = ["Cache", "Lease", "digest_of_file", "key_of"]
