"""Make ONNX models smaller and faster, and check that they still compute the same.

Each name is imported when it is first used, so that `import zoosmith` costs nothing.
"""

TYPE_CHECKING = False  # importing typing would take longer than all the rest

if TYPE_CHECKING:
    from zoosmith.api.optimizing import optimize
    from zoosmith.api.results import Result, VerificationError
    from zoosmith.api.running import run
    from zoosmith.api.verifying import verify
    from zoosmith.errors import ZoosmithError
    from zoosmith.flows.reporting.summary import ModelSummary, Summary
    from zoosmith.infra.errors import ServiceError, StorageError, UsageError
    from zoosmith.optimizer.errors import ModelError
    from zoosmith.optimizer.report.outcome import Verdict

__all__ = [
    "ModelError",
    "ModelSummary",
    "Result",
    "ServiceError",
    "StorageError",
    "Summary",
    "UsageError",
    "Verdict",
    "VerificationError",
    "ZoosmithError",
    "optimize",
    "run",
    "verify",
]

_MODULES = {
    "api.optimizing": ("optimize",),
    "api.results": ("Result", "VerificationError"),
    "api.running": ("run",),
    "api.verifying": ("verify",),
    "errors": ("ZoosmithError",),
    "flows.reporting.summary": ("ModelSummary", "Summary"),
    "infra.errors": ("ServiceError", "StorageError", "UsageError"),
    "optimizer.errors": ("ModelError",),
    "optimizer.report.outcome": ("Verdict",),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        from importlib import import_module

        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
