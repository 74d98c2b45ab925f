"""The ways in which optimizing a model can go wrong."""

UNCOMPUTABLE_WEIGHT = (ArithmeticError, LookupError, TypeError, ValueError)
"""Large weights are computed only as they are written, which is when a rule's mistake in that raises one of these."""


class ModelError(Exception):
    """The model, or what was asked of it, is at fault. The message is one line for the user."""


class RuleError(Exception):
    """One of our rules is at fault."""

    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(rule, reason)
        self.rule = rule
        self.reason = reason

    def __str__(self) -> str:
        return f"rule {self.rule} failed: {self.reason}"


class NotKnown(Exception):
    """A fact was asked for that is not known before the model runs. The rule that asked declines.

    The message says why, for `zoosmith explain --why`.
    """


class CannotRun(NotKnown):
    """A node fails on any inputs of the shapes that it has, as it may in a branch that is never taken."""
