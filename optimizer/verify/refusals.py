"""Why a model gave no outputs."""

TOO_LARGE = "it takes more memory than a run on generated inputs may"


class Refusal(Exception):
    """The runtime would not load a model, or not run it on some input."""


class Overrun(Refusal):
    """A run took more time than it was given."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"it did not end within {seconds:.0f} s")
