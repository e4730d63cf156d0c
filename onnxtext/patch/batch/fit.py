"""Whether the shapes that meet at a node fit together, also where onnx's inference is silent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from math import prod
from typing import Any

from onnxtext.graph.application import MALFORMED
from onnxtext.graph.types import Dims, sizes_differ
from onnxtext.patch.batch.sites import Site
from onnxtext.patch.batch.trace import Trace


def misfits(trace: Trace) -> list[Site]:
    return [site for site in trace.sites if site.failure or _is_misfit(site)]


def new_misfits(trace: Trace, baseline: Trace) -> list[Site]:
    known = {(site.calls, site.node) for site in misfits(baseline)}
    return [site for site in misfits(trace) if (site.calls, site.node) not in known]


def _is_misfit(site: Site) -> bool:
    try:
        return site.kind in _CHECKS and _CHECKS[site.kind](site)
    except MALFORMED:
        return False


def _count(dims: Dims) -> tuple[int, Counter[str]]:
    symbols = Counter(dim for dim in dims if isinstance(dim, str))
    return prod(dim for dim in dims if isinstance(dim, int)), symbols


def _reshape(site: Site) -> bool:
    (given, symbols), (taken, other_symbols) = _count(site.input(0).dims), _count(site.result.dims)
    return symbols == other_symbols and given != taken


def _convolution(site: Site) -> bool:
    weights: Any = site.input(1).dims
    channels = weights[1] * site.attribute("group", 1) if site.kind == "Conv" else weights[0]
    return sizes_differ(site.input(0).dims[1], channels)


def _gemm(site: Site) -> bool:
    left = site.input(0).dims[1 - site.attribute("transA", 0)]
    return sizes_differ(left, site.input(1).dims[site.attribute("transB", 0)])


def _recurrent(site: Site) -> bool:
    axis = 1 - site.attribute("layout", 0)
    states = (site.input(slot).dims[axis] for slot in (5, 6) if site.has_input(slot))
    return any(sizes_differ(state, site.input(0).dims[axis]) for state in states)


def _gather(site: Site) -> bool:
    size: Any = site.input(0).dims[site.axis_attribute(0)]
    indices: Any = site.input(1).fact.data
    return any(not -size <= index < size for index in indices)


_CHECKS: dict[str, Callable[[Site], bool]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "Gather": _gather,
    "Gemm": _gemm,
    "Reshape": _reshape,
}
