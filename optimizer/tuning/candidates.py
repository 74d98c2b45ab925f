"""The families of rewrites that may make a model faster, in the order in which they are tried."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from zoosmith.optimizer.runtime.releases import limits_of

_OPSETS = (23, 21)  # the runtime lacks a few operators from 22


def opsets_for(runtime: str | None) -> list[int]:
    """The first that a model can be upgraded to is tried."""
    if runtime is None:
        return list(_OPSETS)
    newest = limits_of(runtime).opset
    return [opset for opset in _OPSETS if opset <= newest] or [newest]


class Candidate(NamedTuple):
    name: str
    rules: tuple[str, ...] = ()
    """It is worth timing if the first of them applies. The others prepare for that one, or clear up after it."""
    upgrades: bool = False
    """Whether it works on operators that only newer opsets have."""
    needs: tuple[str, ...] = ()
    """If any are given, a model without one of these operators is not even built with it."""

    def may_apply(self, operators: Set[str]) -> bool:
        return not self.needs or not operators.isdisjoint(self.needs)


def together(candidates: Sequence[Candidate]) -> Candidate:
    rules = tuple(rule for candidate in candidates for rule in candidate.rules)
    return Candidate(" + ".join(each.name for each in candidates), rules, any(each.upgrades for each in candidates))


def _of(*rules: str, upgrades: bool = False, needs: tuple[str, ...] = ()) -> Candidate:
    return Candidate(rules[0], rules, upgrades, needs)


_CONV = ("Conv", "ConvTranspose")
_ATTENTION = ("Attention", "Softmax")
_INTERLEAVING = ("postpone_depth_to_space", "merge_depth_to_space", "spread_whole_pixels")
_UPSAMPLING = ("convolve_before_upsampling", *_INTERLEAVING)

# Later ones build on earlier ones, and the likelier gains come first, in case the time runs out.
CANDIDATES = (
    _of("lift_convolution", "sink_squeeze", needs=_CONV),
    Candidate("upgrade_opset", upgrades=True),
    _of("unroll_loop", needs=("Loop",)),
    _of("fuse_half_attention", upgrades=True, needs=_ATTENTION),
    _of("multiply_by_convolution", upgrades=True),
    _of("hoist_slice", "pick_by_slicing", upgrades=True),
    _of("convolve_by_winograd", needs=_CONV),
    _of("convolve_by_phase", *_INTERLEAVING, needs=_CONV),
    _of(*_UPSAMPLING, needs=_CONV),
    _of("activate_in_blocks", "enter_blocks_once", needs=_CONV),
    _of("convolve_by_large_winograd", needs=_CONV),
    _of("gate_the_weights", "pool_before_convolution", "convolve_addends_apart", *_UPSAMPLING, needs=_CONV),
    _of("spread_whole_pixels", needs=("DepthToSpace",)),
    _of("convolve_in_strips", needs=_CONV),
    _of("multiply_lone_pixels", needs=_CONV),
    _of("pad_channels", needs=_CONV),
    _of("add_in_convolution", needs=_CONV),
    _of("attend_in_blocks", upgrades=True, needs=_ATTENTION),
    _of("attend_by_group", upgrades=True, needs=_ATTENTION),
    _of("extend_cache_in_attention", upgrades=True, needs=_ATTENTION),
    _of("multiply_by_wide_convolution", upgrades=True, needs=("Gemm", "MatMul")),
    _of("merge_sibling_products", needs=("MatMul",)),
    _of("keep_additions_apart", upgrades=True),
    _of("square_by_multiplying"),
    _of("spell_out_softplus", needs=("Mish", "Softplus")),
)
