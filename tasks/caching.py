"""Prefect's task cache, kept in ours: sealed against damage, evicted with the rest, and shared through S3."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, Self, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import PrefectException
from prefect.filesystems import WritableFileSystem
from pydantic import PrivateAttr

from zoosmith.infra.cache import Cache
from zoosmith.infra.errors import Unavailable
from zoosmith.infra.prefect.internals import outside_transaction

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_NAME = "default"
_RETRY_SECONDS: list[float] = [1, 5, 20]

_prefix: ContextVar[str] = ContextVar("prefix", default="")


class ZoosmithCache(WritableFileSystem):
    """Task results, in the cache of whichever machine runs the task. There is nothing to configure here."""

    _block_type_slug = "zoosmith-cache"
    _cache: Cache = PrivateAttr()

    @classmethod
    def over(cls, records: Cache) -> Self:
        """Prefect only takes result storage that its server knows. To load it would import every integration."""
        block = cls()
        try:
            block.save(_NAME, overwrite=True)
        except PrefectException:  # another run was saving it too
            block.save(_NAME, overwrite=True)
        block._cache = records
        return block

    def read_path(self, path: str, **_: object) -> bytes | None:  # type: ignore[override]
        return self._cache.read(path)

    def write_path(self, path: str, content: bytes, **_: object) -> None:  # type: ignore[override]
        self._cache.write(path, content)


class CachedTasks:
    def __init__(self, records: Cache) -> None:
        self._storage = ZoosmithCache.over(records)
        self._tasks: dict[tuple[str, bool], Task[..., Any]] = {}

    def has(self, key: str) -> bool:
        return self._storage.read_path(key) is not None

    def get(self, name: str, description: str | None, refresh: bool) -> Task[[str, Callable[[], Any]], Any]:
        """A task that does the work it is given. Its `key` stands for all that could change the result.

        With `refresh`, it runs even if its result is cached.
        """

        def run(key: str, work: Callable[[], Any]) -> Any:
            return work()

        if (name, refresh) not in self._tasks:
            run.__name__ = run.__qualname__ = name  # Prefect tells tasks apart by these
            self._tasks[name, refresh] = Task(
                run,
                description=description,
                task_run_name=partial(_run_name, name),
                cache_key_fn=lambda _, parameters: parameters["key"],
                refresh_cache=refresh or None,
                persist_result=True,
                result_storage=self._storage,
                result_serializer="json",
            )
        return self._tasks[name, refresh]


def plain_task(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    """Never cached, and tried again while storage is away."""
    return Task(
        function,
        task_run_name=partial(_run_name, function.__name__),
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(_RETRY_SECONDS),
        retry_delay_seconds=_RETRY_SECONDS,
        retry_condition_fn=lambda task, run, state: isinstance(state.data, Unavailable),
    )


def as_steps_of(model: str, work: Callable[[], Result]) -> Result:
    """The tasks that `work` calls are named after the model, and each is cached as soon as it ends."""

    def named() -> Result:
        _prefix.set(f"{model}: ")
        return work()

    return outside_transaction(named)


def _run_name(task: str) -> str:
    return _prefix.get() + task
