"""Random convolutional networks under random candidates of `ort-cpu`, with the runtime's own optimizer on and off."""

import os
import random

import numpy as np
import pytest

from tests.models import optimize_unchecked, parse
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.runtime.sessions import open_session
from zoosmith.optimizer.tuning.candidates import CANDIDATES

SEEDS = range(*map(int, os.environ.get("ZOOSMITH_TEST_SEEDS", "0:60").split(":")))
CHANNELS = (1, 3, 6, 12, 16, 24, 32, 48, 128)
NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'


class Network:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.weights = [], {"double": np.float32([1, 1, 2, 2])}
        self.channels = {"x": self.random.choice(CHANNELS)}
        layers = [self.plain, self.plain, self.activated, self.residual, self.gated, self.upsampled, self.pyramid]
        y = "x"
        for _ in range(self.random.randint(2, 5)):
            y = self.random.choice(layers)(y)
        self.text = (
            f"(float[N,{self.channels['x']},H,W] x) => (float[?,?,?,?] y) {{ {' '.join(self.lines)} y = Neg({y}) }}"
        )

    def node(self, call, channels):
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {call}")
        self.channels[name] = channels
        return name

    def weight(self, *shape):
        name = f"w{len(self.weights)}"
        self.weights[name] = (self.numbers.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
        return name

    def conv(self, x, maps, kernel=(1, 1), **settings):
        listed = ", ".join(f"{name}={setting}" for name, setting in settings.items())
        weight = self.weight(maps, self.channels[x] // settings.get("group", 1), *kernel)
        bias = f", {self.weight(maps)}" if self.random.random() < 0.5 else ""
        return self.node(f"Conv{f'<{listed}>' if listed else ''}({x}, {weight}{bias})", maps)

    def plain(self, x):
        kernel = self.random.choice([(1, 1), (1, 1), (3, 3), (3, 3), (1, 7), (5, 1), (2, 3)])
        pads = [self.random.randint(0, taps) if taps > 1 else 0 for taps in kernel * 2]
        strides, dilations = ([self.random.choice([1, 1, 1, 2]) for _ in kernel] for _ in range(2))
        return self.conv(x, self.random.choice(CHANNELS), kernel, pads=pads, strides=strides, dilations=dilations)

    def activated(self, x):
        return self.node(f"{self.random.choice(['Relu', 'LeakyRelu', 'HardSigmoid', 'Tanh'])}({x})", self.channels[x])

    def residual(self, x):
        group = self.random.choice([1, self.channels[x]])
        branch = self.conv(self.activated(x), self.channels[x], (3, 3), pads=[1] * 4, group=group)
        return self.node(f"Add({branch}, {x})", self.channels[x])

    def gated(self, x):
        maps = self.random.choice(CHANNELS[3:])
        wide = self.conv(x, maps)
        gate = self.activated(self.conv(self.node(f"GlobalAveragePool({wide})", maps), maps))
        return self.node(f"Mul({wide}, {gate})", maps)

    def upsampled(self, x):
        maps, taps, stride = self.random.choice(CHANNELS[:6]), self.random.randint(2, 4), self.random.randint(1, 3)
        if self.random.random() < 0.3:
            return self.node(f"DepthToSpace<blocksize=2>({self.conv(x, 4 * maps)})", maps)
        settings = f"strides={[stride] * 2}, pads={[self.random.randint(0, 1) for _ in range(4)]}"
        return self.node(f"ConvTranspose<{settings}>({x}, {self.weight(self.channels[x], maps, taps, taps)})", maps)

    def pyramid(self, x):
        fine = self.gated(x)
        coarse = self.conv(x, self.channels[fine], strides=[2, 2])
        total = self.node(f"Add({fine}, {self.node(f'{NEAREST}({coarse}, , double)', 0)})", self.channels[fine])
        return self.conv(total, self.random.choice(CHANNELS), (3, 3), pads=[1] * 4)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_result_is_equal_wherever_the_original_runs(seed):
    network = Network(seed)
    original = parse(network.text, **network.weights)
    rules = frozenset(rule for each in CANDIDATES if network.random.random() < 0.8 for rule in each.rules)
    result = optimize_unchecked(original, Options("ort-cpu", enable=rules)).model.SerializeToString()
    before = open_session(original.SerializeToString(), optimize=False)
    sessions = [open_session(result, optimize=is_optimized) for is_optimized in (False, True)]
    for batch, height, width in [(1, 16, 24), (2, 8, 12), (1, 9, 7), (3, 1, 1), (0, 8, 8), (1, 8, 0)]:
        x = network.numbers.standard_normal((batch, network.channels["x"], height, width)).astype(np.float32)
        try:
            (expected,) = before.run(None, {"x": x})
        except Exception:
            continue
        for session in sessions:
            scale = np.abs(expected).max(initial=0)
            np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, 1e-4, 1e-4 * scale, strict=True)
