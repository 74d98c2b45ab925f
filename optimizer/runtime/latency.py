"""Times one model against another, and says whether it is slower. Cheap to import.

A machine's speed drifts, so the two take turns and only their ratio in each round is judged. Two sessions of one model
can differ by a few percent, by where their memory happens to lie, so a verdict takes two trials with fresh sessions.
"""

import math
import platform
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import call
from pathlib import Path
from statistics import NormalDist, median
from typing import Any, NamedTuple, Protocol

Timing = tuple[Sequence[float], Sequence[float]]
"""The seconds that the reference and the candidate took, round by round."""
Runner = Callable[[], object]
Opener = Callable[[], Runner]
"""Opens a fresh session and warms it up, since the first run allocates."""


class Trial(Protocol):
    """`alternate` on two open sessions."""

    def __call__(self, *, is_first: bool = False) -> Timing: ...


class Margin(NamedTuple):
    """The least difference that counts."""

    ratio: float
    seconds: float


ALARM_MARGIN = Margin(1.05, 10e-6)
TUNING_MARGIN = Margin(1.01, 1e-6)  # taking a tie for a gain costs nothing, while a false alarm wakes somebody

_SIGNIFICANCE = 0.01

_LEAST_ROUNDS = 8  # the fewest with which the rank test can be sure; all that a slow model gets
_USUAL_ROUNDS, _MOST_ROUNDS = 12, 200
_PRECISION = 0.015
_SECONDS_A_TRIAL, _SECONDS_A_FIRST_TRIAL = 3.0, 0.3
_DECISIVE_LEAD, _AGREEMENT = 3, 0.04


def measure(
    reference: Path, candidate: Path, feeds: Mapping[str, Any], *, threads: int = 1, is_first: bool = False
) -> list[Timing]:
    openers = (opener(model, feeds, threads, ()) for model in (reference, candidate))

    def take(trial: Trial) -> Timing:
        return repeated_if_in_doubt(trial, trial) if is_first else trial()

    return list(map(take, prepared_trials(*openers, threads=threads)))


def trials(
    reference: Path,
    candidate: Path,
    feeds: Mapping[str, Any],
    threads: int,
    custom_op_libraries: Sequence[Path],
    seconds: float,
) -> Iterator[Timing]:
    openers = (opener(model, feeds, threads, custom_op_libraries) for model in (reference, candidate))
    return map(call, prepared_trials(*openers, threads=threads, seconds=seconds))


def opener(model: Path, feeds: Mapping[str, Any], threads: int, custom_op_libraries: Sequence[Path | str]) -> Opener:
    """With the runtime's own optimizations on, as they are for users."""
    from zoosmith.optimizer.runtime.sessions import open_session

    def open_() -> Runner:
        session = open_session(model, optimize=True, threads=threads, custom_op_libraries=custom_op_libraries)
        session.run(None, feeds)
        return partial(session.run, None, feeds)

    return open_


def prepared_trials(
    reference: Opener, candidate: Opener, *, threads: int, seconds: float = _SECONDS_A_TRIAL
) -> Iterator[Trial]:
    """Two, each with fresh sessions."""
    trial = partial(alternate, clock=clock_for(threads), seconds=seconds, is_warm=True)
    yield partial(trial, reference=reference(), candidate=candidate())
    yield partial(trial, candidate=candidate(), reference=reference(), is_swapped=True)


def repeated_if_in_doubt(beside_others: Trial, alone: Trial) -> Timing:
    """A first trial beside other work stands only if its rounds agree that nothing is slower.

    So every alarm is measured alone, and in full: a second chance to end early would be one more to miss a slowdown.
    """
    trial = beside_others(is_first=True)
    ratios = _ratios(trial)
    is_clear = _rules_out_slowdown(ratios) or (_is_precise(ratios) and median(ratios) <= ALARM_MARGIN.ratio)
    return trial if is_clear else alone()


def clock_for(threads: int) -> Callable[[], int]:
    """One thread runs on the caller's, whose clock stands still while other programs have the core."""
    return time.thread_time_ns if threads == 1 else time.perf_counter_ns


def alternate(
    reference: Runner,
    candidate: Runner,
    clock: Callable[[], int],
    seconds: float = _SECONDS_A_TRIAL,
    *,
    is_first: bool = False,
    is_swapped: bool = False,
    is_warm: bool = False,
) -> Timing:
    """Each always follows the other, so both find the CPU's caches equally cold. `clock` counts nanoseconds.

    On a busy machine it costs a few percent to open a round, so in one trial of two they are swapped.
    A model's first measurement has no baseline to be held against, so it may end once the candidate is not slower.
    """
    trial: tuple[list[float], list[float]] = [], []
    turns = list(zip((reference, candidate), trial))[:: -1 if is_swapped else 1]
    for run, _ in () if is_warm else turns:
        run()
    begun = clock()
    for rounds in range(1, _MOST_ROUNDS + 1):
        for run, samples in turns:
            started = clock()
            run()
            samples.append(max(clock() - started, 1) / 1e9)
        spent, ratios = (clock() - begun) / 1e9, _ratios(trial)
        if (
            (rounds >= _USUAL_ROUNDS and _is_precise(ratios))
            or (rounds >= _LEAST_ROUNDS and spent > seconds)
            or (is_first and spent > _SECONDS_A_FIRST_TRIAL and _rules_out_slowdown(ratios))
        ):
            break
    return trial


def is_slower(
    trials: Sequence[Timing], baseline: Sequence[Timing] | None = None, *, margin: Margin = ALARM_MARGIN
) -> bool:
    """Is the candidate slower than its reference or, given a baseline, than the baseline's candidate was?

    Every trial must show it by a ratio, by an absolute floor and by a rank test.
    """
    expected = [ratio for trial in baseline or () for ratio in _ratios(trial)]
    usual = median(expected) if expected else 1.0

    def shows_it(trial: Timing) -> bool:
        ratios = _ratios(trial)
        ratio = median(ratios)
        chance = rank_sum_test(ratios, expected) if expected else signed_rank_test(list(map(math.log, ratios)))
        lost = (ratio - usual) * median(trial[0])
        return ratio > margin.ratio * usual and lost > margin.seconds and chance < _SIGNIFICANCE

    return all(map(shows_it, trials))


def slowdown(trials: Sequence[Timing]) -> float:
    """How many times as long the candidate takes."""
    return median(ratio for trial in trials for ratio in _ratios(trial))


def signed_rank_test(differences: Sequence[float]) -> float:
    """Wilcoxon's: the chance of differences this positive, were either sign as likely. By the normal approximation."""
    differences = [difference for difference in differences if difference]
    ranks = _ranks([abs(difference) for difference in differences])
    signed = sum(map(math.copysign, ranks, differences))
    return _upper_tail(signed, variance=sum(rank**2 for rank in ranks))


def rank_sum_test(samples: Sequence[float], others: Sequence[float]) -> float:
    """Mann and Whitney's: the chance of `samples` ranking this high, were all drawn alike."""
    count = len(samples) + len(others)
    centred = [rank - (count + 1) / 2 for rank in _ranks([*samples, *others])]
    variance = len(samples) * len(others) * sum(rank**2 for rank in centred) / (count * (count - 1))
    return _upper_tail(sum(centred[: len(samples)]), variance)


@cache
def cpu_name(info: Path = Path("/proc/cpuinfo")) -> str:
    """Machines with the same name share their measurements. Virtual ones hide their generation in the numbers."""
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name = facts.get("model name") or platform.processor() or platform.machine()
    numbers = [f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in facts]
    return ", ".join([name, *numbers])


def _ratios(trial: Timing) -> list[float]:
    return [candidate / reference for reference, candidate in zip(*trial)]


def _is_precise(ratios: Sequence[float]) -> bool:
    """By the median's 95% interval, which lies about the root of their number to either side of the middle."""
    ordered = sorted(ratios)
    low = max(0, math.floor(len(ordered) / 2 - math.sqrt(len(ordered))))
    return ordered[-1 - low] / ordered[low] < 1 + 2 * _PRECISION


def _rules_out_slowdown(ratios: Sequence[float]) -> bool:
    """By a sequential sign test: each round that strays from the median costs one more, as these become a baseline."""
    usual = median(ratios)
    lead = sum(1 if abs(math.log(ratio / usual)) < _AGREEMENT else -1 for ratio in ratios)
    return usual <= ALARM_MARGIN.ratio and lead >= _DECISIVE_LEAD


def _ranks(values: Sequence[float]) -> list[float]:
    """From 1. Ties share their mean rank."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value) + 1) / 2 for value in values]


def _upper_tail(statistic: float, variance: float) -> float:
    return NormalDist().cdf(-statistic / math.sqrt(variance)) if variance else 1.0
