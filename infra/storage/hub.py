"""A model repository on the Hugging Face Hub, as hf://owner/repo[@revision][/folder]. It is only read."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read once, as the library loads

import httpx
from huggingface_hub import HfApi, HfFileMetadata, errors, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from zoosmith.infra.errors import Changed, StorageError, Unavailable, UsageError
from zoosmith.infra.storage.store import CHUNK_BYTES, Entry, Store

_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<folder>.+))?")


class Hub(Store):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        parts = _ADDRESS.fullmatch(address)
        if parts is None:
            raise UsageError(f"{address} is not of the form hf://owner/repo[@revision][/folder]")
        self._repo, self._folder = parts["repo"], parts["folder"]
        self._revision = unquote(parts["revision"] or "main")
        self._api = HfApi(os.environ.get("HF_ENDPOINT"))

    def follows(self, repo: str, ref: str) -> bool:
        refs = (self._revision, f"refs/heads/{self._revision}", f"refs/tags/{self._revision}")
        return repo.lower() == self._repo.lower() and ref in refs

    def at(self, commit: str) -> "Hub":
        return Hub("/".join(filter(None, (f"hf://{self._repo}@{commit}", self._folder))))

    def entries(self) -> Iterator[Entry]:
        with self._explained(""):
            for file in self._api.list_repo_tree(self._repo, self._folder, recursive=True, revision=self._revision):
                if isinstance(file, RepoFile):
                    name = file.path.removeprefix(f"{self._folder}/") if self._folder else file.path
                    yield Entry(name, file.size, file.lfs.sha256 if file.lfs else file.blob_id)

    def stat(self, name: str) -> Entry | None:
        with suppress(Changed):
            metadata = self._metadata(name)
            return Entry(name, metadata.size or 0, metadata.etag or "")
        return None

    def stream(self, entry: Entry) -> Iterator[bytes]:
        metadata = self._metadata(entry.name)
        if metadata.etag != entry.version:
            raise self.changed(entry.name)
        url = self._url(entry.name, metadata.commit_hash)  # a branch may move, and a commit cannot
        # Not by the library's session, which is of requests in some of its versions and of httpx in others.
        with (
            self._explained(entry.name),
            httpx.stream("GET", url, headers=build_hf_headers(), follow_redirects=True, timeout=60) as response,
        ):
            response.raise_for_status()
            yield from response.iter_bytes(CHUNK_BYTES)

    def _metadata(self, name: str) -> HfFileMetadata:
        with self._explained(name):
            return self._api.get_hf_file_metadata(url=self._url(name, self._revision))

    def _url(self, name: str, revision: str | None) -> str:
        return hf_hub_url(self._repo, name, subfolder=self._folder, revision=revision, endpoint=self._api.endpoint)

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        cannot = f"cannot read {self.address}/{name}".removesuffix("/")
        try:
            yield
        except errors.EntryNotFoundError as error:
            raise self.changed(name) if name else StorageError(f"{cannot}: there is no such folder") from error
        except errors.RevisionNotFoundError as error:
            raise StorageError(f"{cannot}: there is no revision {self._revision!r}") from error
        except (errors.HfHubHTTPError, httpx.HTTPStatusError) as error:
            status = error.response.status_code
            if status >= 500 or status == 429:
                raise Unavailable(f"{cannot}: the Hub answers {status}") from error
            hint = "the repository does not exist, or needs a token (HF_TOKEN)"
            raise StorageError(f"{cannot}: {hint}; the Hub answers {status}") from error
        except errors.HFValidationError as error:
            raise UsageError(f"{self._repo!r} is not a valid name for a repository") from error
        except Exception as error:  # the class of transport errors depends on the library's version
            raise Unavailable(f"{cannot}: {' '.join(str(error).split())}") from error
