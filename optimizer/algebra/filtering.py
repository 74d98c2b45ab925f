"""Winograd and Fourier transforms: m outputs of a kernel of r taps from fewer than m * r products.

A tile of the input and the kernel are each evaluated as polynomials at a few points, multiplied there, and the
outputs are interpolated.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from zoosmith.optimizer.ir import Array

_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # and infinity. These keep the rounding error near that of a plain sum


class Transform(NamedTuple):
    """outputs = interpolate @ ((of_kernel @ kernel) * (of_input @ tile))

    One of the products goes into every output unscaled, so a bias can be added to it alone.
    """

    of_input: Array
    of_kernel: Array
    interpolate: Array

    @property
    def products(self) -> int:
        return len(self.of_input)

    @property
    def tile(self) -> int:
        return len(self.of_input.T)

    @property
    def outputs(self) -> int:
        return len(self.interpolate)

    def by(self, other: "Transform") -> "Transform":
        """The 2-D transform: this one along the first axis, and `other` along the second."""
        return Transform(*map(np.kron, self, other))

    def of_bias(self, bias: Array) -> Array:
        unscaled = (self.interpolate == 1).all(axis=0).argmax()
        return np.outer(np.eye(self.products)[unscaled], bias).ravel()


@cache
def winograd(tile: int, taps: int) -> Transform:
    """Evaluates at the fewest possible real points. More than eight would lose too much precision."""

    def evaluation(coefficients: int) -> Array:
        finite = np.vander(np.array(_POINTS[: tile - 1], np.float64), coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    return Transform(np.linalg.inv(evaluation(tile)).T, evaluation(taps), evaluation(tile + 1 - taps).T)


@cache
def fourier(tile: int, taps: int) -> Transform:
    """Evaluates at the roots of unity, which is accurate for any tile length. The length must be even.

    A complex product takes three real ones, and the roots below the real axis only mirror those above.
    """
    angles = 2 * np.pi / tile * np.outer(np.arange(1, tile // 2), np.arange(tile))
    cos, sin, real = np.cos(angles), np.sin(angles), np.vander([1.0, -1.0], tile, increasing=True)
    of_input = np.vstack([real, cos + sin, cos, sin])
    of_kernel = np.vstack([real, 2 * cos, -2 * (cos + sin), 2 * (sin - cos)]) / tile
    interpolate = np.vstack([real, cos + sin, sin, cos]).T
    return Transform(of_input, of_kernel[:, :taps], interpolate[: tile + 1 - taps])
