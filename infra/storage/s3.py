"""A prefix of an S3 bucket. Credentials, region and endpoint come from where the AWS tools look for them."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, BinaryIO

import boto3
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from zoosmith.infra.errors import Changed, StorageError, Unavailable
from zoosmith.infra.storage.store import Entry, WritableStore

_PART_BYTES = 16 << 20
_PARTS_AT_ONCE = 4
_UPLOADS = TransferConfig(_PART_BYTES, _PARTS_AT_ONCE, _PART_BYTES)
_CHANGED = {"404", "NoSuchKey", "412", "PreconditionFailed", "ConditionalRequestConflict", "InvalidRange"}
_BROKEN_CONNECTION = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_CREDENTIALS = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class Bucket(WritableStore):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        self._bucket, _, self._prefix = f"{address}/".removeprefix("s3://").partition("/")
        with self._explained("open", ""):
            self._client = _client(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))

    def entries(self) -> Iterator[Entry]:
        with self._explained("list", ""):
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix
            ):
                for item in page.get("Contents", ()):
                    name = item["Key"].removeprefix(self._prefix)
                    yield Entry(name, item["Size"], item["ETag"], item["LastModified"].timestamp())

    def stat(self, name: str) -> Entry | None:
        with suppress(Changed), self._explained("read", name):
            head = self._client.head_object(**self._key(name))
            return Entry(name, head["ContentLength"], head["ETag"], head["LastModified"].timestamp())
        return None

    def stream(self, entry: Entry) -> Iterator[bytes]:
        """Several parts are on their way at once, each on condition that the object is still the same."""

        def part(start: int) -> bytes:
            span = f"bytes={start}-{min(start + _PART_BYTES, entry.size) - 1}"
            return self._get(entry.name, Range=span, IfMatch=entry.version)

        with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
            ahead: deque[Future[bytes]] = deque()
            for start in range(0, entry.size, _PART_BYTES):
                ahead.append(pool.submit(part, start))
                if len(ahead) == _PARTS_AT_ONCE:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    def read(self, name: str) -> bytes | None:
        with suppress(Changed):
            return self._get(name)
        return None

    def write(self, name: str, content: BinaryIO) -> None:
        with self._explained("write", name):
            self._client.upload_fileobj(content, **self._key(name), Config=_UPLOADS)

    def replace(self, name: str, content: BinaryIO, version: str | None) -> str:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with self._explained("write", name):
            return str(self._client.put_object(Body=content, **self._key(name), **condition)["ETag"])

    def delete(self, name: str) -> None:
        with self._explained("delete", name):
            self._client.delete_object(**self._key(name))

    def _try_writing(self, name: str) -> None:
        """An upload in parts needs the same permission as any other, and makes no object until it is completed."""
        with self._explained("write", name):
            upload = self._client.create_multipart_upload(**self._key(name))
        with suppress(StorageError), self._explained("write", name):
            self._client.abort_multipart_upload(**self._key(name), UploadId=upload["UploadId"])

    def _get(self, name: str, **conditions: str) -> bytes:
        with self._explained("read", name):
            return bytes(self._client.get_object(**self._key(name), **conditions)["Body"].read())

    def _key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        cannot = f"cannot {verb} {self.address}/{name}".removesuffix("/")
        try:
            yield
        except exceptions.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            cause = f"{cannot}: {error.response['Error'].get('Message') or 'refused'} ({code})"
            if name and code in _CHANGED:
                raise self.changed(name) from error
            if status >= 500 or status == 429 or code == "RequestTimeout":
                raise Unavailable(cause) from error
            raise StorageError(f"{cause}; {_CREDENTIALS}" if status in (401, 403) else cause) from error
        except exceptions.NoCredentialsError as error:
            raise StorageError(f"{cannot}: no credentials were found; {_CREDENTIALS}") from error
        except exceptions.ParamValidationError as error:
            raise StorageError(f"{cannot}: {self._bucket!r} is not a valid name for a bucket") from error
        except (exceptions.BotoCoreError, ValueError) as error:
            kind = Unavailable if isinstance(error, _BROKEN_CONNECTION) else StorageError
            raise kind(f"{cannot}: {' '.join(str(error).split())}") from error


@lru_cache(maxsize=1)
def _client(environment: frozenset[tuple[str, str]]) -> Any:
    """Making a client takes a tenth of a second, so one serves for as long as the environment that it read."""
    attempts = int(dict(environment).get("AWS_MAX_ATTEMPTS", 5))
    config = Config(
        retries={"mode": "standard", "total_max_attempts": attempts}, connect_timeout=10, max_pool_connections=32
    )
    return boto3.Session().client("s3", config=config)
