"""An MLflow model registry, as mlflow+https://host. The files of each version are in the folder NAME/VERSION."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from unicodedata import normalize
from urllib.parse import quote, unquote, urlsplit

import httpx

from zoosmith.infra.errors import Changed, StorageError, Unavailable
from zoosmith.infra.storage.store import CHUNK_BYTES, Entry, Store

_VERSIONS = "api/2.0/mlflow/model-versions"
_ARTIFACTS = "api/2.0/mlflow-artifacts/artifacts"
_LONGEST_TAG = 5000
_USUAL_NAME = "model.onnx"


class _OutOfReach(StorageError):
    pass


def folder_of(name: str, version: str) -> str:
    return f"{name.replace('%', '%25').replace('/', '%2F')}/{version}"


class Registry(Store):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        self._server = _Server(address.removeprefix("mlflow+"))
        self._places: dict[str, tuple[Store, str | None]] = {}

    def entries(self) -> Iterator[Entry]:
        return self.entries_for(())

    def entries_for(self, globs: Sequence[str]) -> Iterator[Entry]:
        """Each version costs two requests, so only those are listed that a glob might match."""
        starts = [normalize("NFC", re.split(r"[*?\[\\]", glob)[0]).removeprefix("./").lstrip("/") for glob in globs]
        for folder in self._folders():
            path = normalize("NFC", f"{folder}/")
            if not starts or any(start.startswith(path) or path.startswith(start) for start in starts):
                files = self._files(folder, is_asked_for=path in starts or path[:-1] in starts)
                yield from (entry._replace(name=f"{folder}/{entry.name}") for entry in files)

    def stat(self, name: str) -> Entry | None:
        folder, path = _split(name)
        with suppress(Changed):
            entry = self._place(folder)[0].stat(path)
            return entry and entry._replace(name=name)
        return None

    def stream(self, entry: Entry) -> Iterator[bytes]:
        folder, path = _split(entry.name)
        return self._place(folder)[0].stream(entry._replace(name=path))

    def tag(self, name: str, tags: Mapping[str, str | None]) -> None:
        """Tag the version that holds this file. None takes a tag away."""
        version = _identity(_split(name)[0])
        present = self._server.ask("GET", f"{_VERSIONS}/get", params=version)["model_version"].get("tags", [])
        old = {tag["key"]: tag.get("value") for tag in present}
        for key, value in tags.items():
            if value is None and key in old:
                self._server.ask("DELETE", f"{_VERSIONS}/delete-tag", json=version | {"key": key})
            elif value is not None and value[:_LONGEST_TAG] != old.get(key):
                tag = {"key": key, "value": value[:_LONGEST_TAG]}
                self._server.ask("POST", f"{_VERSIONS}/set-tag", json=version | tag)

    def _folders(self) -> Iterator[str]:
        query = {"max_results": "1000"}
        while True:
            page = self._server.ask("GET", f"{_VERSIONS}/search", params=query)
            yield from (folder_of(each["name"], each["version"]) for each in page.get("model_versions", []))
            if not page.get("next_page_token"):
                return
            query["page_token"] = page["next_page_token"]

    def _files(self, folder: str, is_asked_for: bool) -> list[Entry]:
        """A version that cannot be listed must not stop the rest, so a model stands for it, and fails by itself."""
        try:
            store, file = self._place(folder)
            return list(filter(None, [store.stat(file)]) if file else store.entries())
        except Changed:
            return []
        except StorageError as error:
            if is_asked_for or isinstance(error, Unavailable):
                raise
            return [] if isinstance(error, _OutOfReach) else [Entry(_USUAL_NAME, 0, "")]

    def _place(self, folder: str) -> tuple[Store, str | None]:
        """Where the registry keeps a version, and the file's name if the version is one .onnx file there."""
        if folder not in self._places:
            uri = self._server.ask("GET", f"{_VERSIONS}/get-download-uri", params=_identity(folder))["artifact_uri"]
            uri, _, file = uri.rpartition("/") if uri.lower().endswith(".onnx") else (uri.rstrip("/"), "", None)
            self._places[folder] = self._open(uri, folder), file
        return self._places[folder]

    def _open(self, uri: str, folder: str) -> Store:
        """Whoever registers a version chooses its address, so no host or local path in it is followed."""
        if uri.startswith("s3://"):
            from zoosmith.infra.storage.s3 import Bucket

            return Bucket(uri)
        if uri.startswith("mlflow-artifacts:") and ".." not in uri.split("/"):
            return _Proxied(self._server, urlsplit(uri).path.strip("/"))
        raise _OutOfReach(f"{self.address}/{folder} is kept neither on S3 nor behind the server's artifact proxy")


class _Proxied(Store):
    """Artifacts that the server hands out itself. Each logged model has a path of its own, and never changes."""

    def __init__(self, server: "_Server", root: str) -> None:
        super().__init__(f"mlflow-artifacts:/{root}")
        self._server, self._root = server, root

    def entries(self, folder: str = "") -> Iterator[Entry]:
        for name, entry in self._list(folder).items():
            yield from [entry] if entry else self.entries(f"{name}/")

    def stat(self, name: str) -> Entry | None:
        return self._list(name[: name.rfind("/") + 1]).get(name)

    def stream(self, entry: Entry) -> Iterator[bytes]:
        size = 0
        with self._server.response("GET", f"{_ARTIFACTS}/{quote(f'{self._root}/{entry.name}')}") as response:
            for chunk in response.iter_bytes(CHUNK_BYTES):
                size += len(chunk)
                yield chunk
        if size != entry.size:
            raise self.changed(entry.name)

    def _list(self, folder: str) -> dict[str, Entry | None]:
        """Folders have no entry."""
        files = self._server.ask("GET", _ARTIFACTS, params={"path": f"{self._root}/{folder}".rstrip("/")})
        sizes = {folder + each["path"]: int(each.get("file_size", 0)) for each in files.get("files", [])}
        folders = {folder + each["path"] for each in files.get("files", []) if each.get("is_dir")}
        return {
            name: None if name in folders else Entry(name, size, f"{self._root}-{size}") for name, size in sizes.items()
        }


class _Server:
    def __init__(self, url: str) -> None:
        user, token = os.environ.get("MLFLOW_TRACKING_USERNAME"), os.environ.get("MLFLOW_TRACKING_TOKEN")
        self._url = url
        self._client = httpx.Client(
            auth=(user, os.environ.get("MLFLOW_TRACKING_PASSWORD", "")) if user else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=httpx.Timeout(600, connect=10),  # the proxy fetches a whole file before it sends the first byte
        )

    def ask(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        with self.response(method, path, **request) as response:
            response.read()
            try:
                return dict(response.json())
            except ValueError:
                raise StorageError(f"{self._url} does not answer as an MLflow server does") from None

    @contextmanager
    def response(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, f"{self._url}/{path}", **request) as response:
                status = response.status_code
                cause = f"MLflow at {self._url} answers {status} to {path}"
                if status > 500 or status == 429:  # 500 is its answer to artifacts that it cannot read
                    raise Unavailable(cause)
                if status in (401, 403):
                    raise StorageError(f"{cause}; check MLFLOW_TRACKING_TOKEN, or _USERNAME and _PASSWORD")
                if not response.is_success:
                    raise (Changed if status == 404 else StorageError)(cause)
                yield response
        except httpx.InvalidURL as error:
            raise StorageError(f"{self._url} is not a valid address: {error}") from error
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach MLflow at {self._url}: {error}") from error


def _split(name: str) -> tuple[str, str]:
    model, version, path = name.split("/", 2)
    return f"{model}/{version}", path


def _identity(folder: str) -> dict[str, str]:
    name, _, version = folder.partition("/")
    return {"name": unquote(name), "version": version}
