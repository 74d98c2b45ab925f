"""The families of rewrites that may make a model faster, in the order in which they are tried."""

from typing import NamedTuple

OPSETS = (23, 21)
"""The first that a model can be upgraded to is tried. The runtime lacks a few operators from 22."""


class Candidate(NamedTuple):
    name: str
    rules: tuple[str, ...] = ()
    """It is worth timing if the first of them applies. The others clear up after that one."""
    upgrades: bool = False
    """Whether it works on operators that only newer opsets have."""


def _of(*rules: str, upgrades: bool = False) -> Candidate:
    return Candidate(rules[0], rules, upgrades)


# Later ones build on earlier ones, and the likelier gains come first, in case the time runs out.
CANDIDATES = (
    _of("lift_convolution", "sink_squeeze"),
    Candidate("upgrade_opset", upgrades=True),
    _of("multiply_by_convolution", upgrades=True),
    _of("hoist_slice", "pick_by_slicing", upgrades=True),
    _of("convolve_by_winograd"),
    _of("convolve_by_phase", "postpone_depth_to_space"),
    _of("convolve_before_upsampling", "postpone_depth_to_space"),
    _of("activate_in_blocks", "enter_blocks_once"),
    _of("pad_channels"),
    _of("attend_in_blocks", upgrades=True),
    _of("keep_additions_apart", upgrades=True),
    _of("spell_out_softplus"),
)
