import itertools
import random
import time
from functools import partial

import numpy as np
import onnx
import pytest

from tests.models import parse
from zoosmith.optimizer.runtime.latency import (
    alternate,
    cpu_name,
    is_slower,
    measure,
    rank_sum_test,
    repeated_if_in_doubt,
    signed_rank_test,
)


def simulated(ratio, seed, seconds=0.01, is_first=False):
    """On a machine whose speed drifts twofold, that stalls one run in ten, and whose sessions differ by 2%."""
    rng, now, pace = random.Random(seed), [0], [1.0]

    def session(usual):
        usual *= rng.gauss(1, 0.015)

        def run():
            pace[0] = min(2, max(1, pace[0] * rng.gauss(1, 0.03)))
            stall = rng.uniform(1, 4) if rng.random() < 0.1 else 1
            now[0] += round(usual * pace[0] * stall * rng.lognormvariate(0, 0.04) * 1e9)

        return run

    def trial():
        take = partial(alternate, session(seconds), session(seconds * ratio), lambda: now[0])
        return repeated_if_in_doubt(take, take) if is_first else take()

    return [trial(), trial()]


@pytest.fixture(scope="module")
def baselines():
    return [simulated(0.8, seed, is_first=seed % 2 == 0) for seed in range(1000, 1100)]


def test_no_false_alarm_in_a_hundred(baselines):
    assert not any(is_slower(simulated(1, seed)) for seed in range(100))
    assert not any(is_slower(simulated(0.8, seed), baselines[seed]) for seed in range(100))


def test_a_slowdown_of_15_percent_is_caught_nine_times_in_ten(baselines):
    assert sum(is_slower(simulated(1.15, seed)) for seed in range(100)) >= 90
    assert sum(is_slower(simulated(0.8 * 1.15, seed), baselines[seed]) for seed in range(100)) >= 90


def test_a_first_measurement_is_short_unless_there_is_doubt():
    def rounds(*ratios, is_first=True):
        now, seconds = [0], itertools.cycle(each for ratio in ratios for each in (0.1, 0.1 * ratio))

        def run():
            now[0] += round(next(seconds) * 1e9)

        return len(alternate(run, run, lambda: now[0], is_first=is_first)[0])

    assert rounds(0.8) == rounds(1.02, 1, 0.98) == 3
    assert min(rounds(0.8, is_first=False), rounds(1.15), rounds(0.7, 0.8, 0.9)) >= 12


def test_a_first_measurement_is_as_sure():
    assert not any(is_slower(simulated(1, seed, is_first=True)) for seed in range(100))
    assert sum(is_slower(simulated(1.15, seed, is_first=True)) for seed in range(100)) >= 90


@pytest.mark.parametrize(
    ("ratios", "stands"), [([0.8] * 3, True), ([1.04] * 12, True), ([1.06] * 12, False), ([0.7, 0.8, 0.9] * 4, False)]
)
def test_rounds_beside_other_work_stand_only_if_they_agree_that_nothing_is_slower(ratios, stands):
    beside_others, alone = ([1.0] * len(ratios), ratios), ([1.0], [1.0])
    assert repeated_if_in_doubt(lambda is_first: beside_others, lambda: alone) is (beside_others if stands else alone)


def test_each_condition_is_needed():
    def trial(*ratios, seconds=0.01):
        return [seconds] * len(ratios), [seconds * ratio for ratio in ratios]

    slow = trial(*[1.2] * 20)
    assert is_slower([slow, slow])
    assert not is_slower([slow, trial(*[1.0] * 20)]), "not confirmed"
    assert not is_slower([trial(*[1.04] * 20)] * 2), "too small a ratio"
    assert not is_slower([trial(*[1.2] * 20, seconds=20e-6)] * 2), "too little time"
    assert not is_slower([trial(*[1.2] * 11, *[0.7] * 9)] * 2), "could be chance"


def test_the_rank_tests_agree_with_counting_all_cases():
    differences = [-1, 2, 3, -4, 5, 6, -7, 8, 9, 10, 11, -12, 13, 14]
    sums = [np.dot(signs, np.abs(differences)) for signs in itertools.product((-1, 1), repeat=14)]
    assert signed_rank_test(differences) == pytest.approx(np.mean(np.array(sums) >= sum(differences)), abs=0.005)

    samples, everything = [3, 6, 8, 10, 12, 13, 14, 15], range(16)
    sums = [sum(chosen) for chosen in itertools.combinations(everything, 8)]
    others = sorted(set(everything) - set(samples))
    assert rank_sum_test(samples, others) == pytest.approx(np.mean(np.array(sums) >= sum(samples)), abs=0.005)
    assert signed_rank_test([0, 0]) == rank_sum_test([1, 1], [1, 1]) == 1


def test_a_slow_model_gets_few_rounds_but_enough_to_be_judged():
    now, seconds = [0], iter(np.tile([2, 2.3], 20) + np.linspace(0, 0.1, 40))

    def run():
        now[0] += round(next(seconds) * 1e9)

    trial = alternate(run, run, lambda: now[0])
    assert len(trial[0]) == 8
    assert is_slower([trial])


@pytest.mark.parametrize(("is_swapped", "round_"), [(False, "ab"), (True, "ba")])
def test_the_two_take_turns(is_swapped, round_):
    order = []
    trial = alternate(lambda: order.append("a"), lambda: order.append("b"), time.perf_counter_ns, is_swapped=is_swapped)
    assert "".join(order) == round_ * (len(trial[0]) + 1)


def test_each_trial_keeps_the_models_apart(tmp_path):
    for name, body in {"light": "y = Relu(x)", "heavy": "a = MatMul(x, x) b = MatMul(a, x) y = MatMul(b, x)"}.items():
        onnx.save(parse(f"(float[200,200] x) => (float[200,200] y) {{ {body} }}"), tmp_path / name)
    trials = measure(tmp_path / "light", tmp_path / "heavy", {"x": np.ones((200, 200), np.float32)})
    assert len(trials) == 2
    assert all(min(light) < min(heavy) for light, heavy in trials)


@pytest.mark.parametrize(
    "text", ["cpu family\t: {}\nmodel\t\t: 1\nmodel name\t: AMD EPYC\n", "CPU implementer\t: 0x41\nCPU part\t: {}\n"]
)
def test_generations_of_a_cpu_have_different_names(tmp_path, text):
    for name, number in (("old", 25), ("alike", 25), ("new", 26)):
        (tmp_path / name).write_text(text.format(number) + f"cpu MHz\t\t: {len(name)}000\n")
    assert cpu_name(tmp_path / "old") == cpu_name(tmp_path / "alike") != cpu_name(tmp_path / "new")
