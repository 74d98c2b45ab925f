"""What a run of a zoo has to say. Cheap to import."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from zoosmith.infra.history.records import ModelRecord, Publication, Status

if TYPE_CHECKING:
    from prefect import State

    from zoosmith.infra.history.regressions import Regression


@dataclass(frozen=True)
class ModelSummary:
    name: str
    status: Status
    cached: bool
    publication: Publication
    nodes_before: int | None
    nodes_after: int | None
    bytes_before: int | None
    bytes_after: int | None
    seconds: float
    error: str | None
    left_out: list[str]
    """The rules that broke this model."""
    warnings: list[str]

    @classmethod
    def of(cls, outcome: ModelRecord) -> Self:
        before, after = outcome.before, outcome.after
        return cls(
            outcome.model,
            outcome.status,
            outcome.cached,
            outcome.publication,
            before.nodes if before else None,
            after.nodes if after else None,
            before.bytes if before else None,
            after.bytes if after else None,
            round(outcome.seconds, 3),
            outcome.error,
            [repair.rule or repair.pass_name for repair in outcome.repairs],
            list(outcome.warnings),
        )


@dataclass(frozen=True)
class Summary:
    run: int
    """Its id in the history."""
    source: str
    destination: str
    models: list[ModelSummary]
    removed: list[str]
    """Models whose source is gone. Their results are kept."""
    regressions: list["Regression"]
    warnings: list[str]
    """Housekeeping that could not be done."""

    @classmethod
    def of(cls, state: "State[Any]") -> Self:
        """A run that needs attention is Failed, and has a summary all the same. One that broke off raises its error."""
        result = state.result(raise_on_failure=False)
        return result if isinstance(result, cls) else state.result()

    @property
    def needs_attention(self) -> bool:
        return any(regression.needs_attention for regression in self.regressions)

    def as_json(self) -> dict[str, Any]:
        models, regressions = list(map(asdict, self.models)), [each.as_json() for each in self.regressions]
        return vars(self) | {"models": models, "regressions": regressions}
