"""The layers of hybrid decoders that keep a state of fixed size in place of a growing cache."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.lanes import Lane, lanes
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.dims import Dims, add, maximum, multiply
from onnxtext.ops.entry import Shapes
from onnxtext.ops.runtime.operands import (
    LAYER,
    by_rows,
    holds,
    is_ranked,
    positive,
    runtime_rows,
    share_of,
    together,
)
from onnxtext.ops.view import NodeView

_UPDATES = {"update_rule": "linear gated delta gated_delta"}
_ACTIVATIONS = {"activation": "none silu swish"}


def _windowed(node: NodeView, state: Dims) -> Dims:
    window = node.attribute("state_window")
    return (window, *state) if window else state


def _carried(node: NodeView) -> Dims:
    """The channels of a causal convolution, and how many positions it remembers."""
    channels, _, taps = node.dims(1, 3, 3)
    node.shaped(1, (channels, 1, taps), 1)
    return channels, multiply(add(taps, -1), positive(node, "dilation"))


def _causal_convolution(node: NodeView) -> Shapes:
    extras = ("input_channels", "input_channel_offset", "state_length", "state_channels_last")
    if any(node.attribute(name) != node.default(name) for name in extras):
        return None
    if node.attribute("ndim") != 1 or node.attribute("channels_last"):
        return [node.dims(), None, None]
    batch, _, length = node.dims(0, 3, 3)
    channels, kept = _carried(node)
    node.shaped(0, (batch, channels, length), 1)
    node.shaped(2, (channels,), 1)
    state = _windowed(node, (batch, channels, kept))
    node.shaped(3, state)
    return [node.dims(), state, None]


def _packed_convolution(node: NodeView) -> Shapes:
    channels, kept = _carried(node)
    node.shaped(0, (None, channels), 1)
    node.shaped(3, (channels,), 1)
    node.shaped(4, (add(node.dims(2, 1, 1)[0], -1), channels, kept), 1)
    return [node.dims(), node.dims(4), None]


def _gates(node: NodeView) -> Shapes:
    for slot in (1, 2):
        holds(node, slot, node.dims(0, 1)[-1])
    node.require(node.has_input(3) or node.operator.output_count < 2, "the output beta needs b")
    node.shaped(3, node.dims())
    return node.dims()


def _require_gates(node: NodeView) -> None:
    for slot, word in ((4, b"gated"), (5, b"delta")):
        is_used = word in node.attribute("update_rule")
        node.require(node.has_input(slot) or not is_used, f"{node.input_name(slot)} is missing")


def _linear(node: NodeView) -> Shapes:
    batch, length, width = node.dims(0, 3, 3)
    heads, shared = positive(node, "q_num_heads"), positive(node, "kv_num_heads")
    for slot in (1, 2, 4, 5):
        node.shaped(slot, (batch, length, None))
    key = share_of(node, width, heads, "heads")
    value = share_of(node, node.dims(2)[2], shared, "heads", 2)
    _require_gates(node)
    if b"delta" in node.attribute("update_rule"):
        node.broadcast_to(5, (batch, length, shared))
    state = _windowed(node, (batch, shared, key, value))
    node.shaped(3, state)
    return [(batch, length, multiply(max(heads, shared), value)), state]


def _delta(node: NodeView) -> Shapes:
    together(node, 1, 2)
    _require_gates(node)
    state = node.dims(6, 4, 4) if is_ranked(node, 6) else None
    if not node.has_input(1):
        node.require(node.has_input(6), "packed queries, keys and values need initial_state")
        _, heads, size, _ = node.dims(6)
        return [(*node.dims(0, 2, 3)[:-1], heads, size), state, None]
    *tokens, heads, size = node.dims(0, 3, 4)
    node.shaped(1, (*tokens, None, size))
    node.shaped(2, (*tokens, None, None))
    *_, value_heads, value_size = node.dims(2)
    node.shaped(5, (*tokens, value_heads), 2)
    node.shaped(6, (None, value_heads, value_size, size), 2)
    return [(*tokens, maximum(heads, value_heads), value_size), state, None]


def _state_lane(site: Site, state: int, *slots: int) -> Lane:
    axis = 1 if site.attribute("state_window") else 0
    return Lane({**dict.fromkeys(slots, 0), state: axis}, (0, axis, 0))


@lanes
def _carry_delta(site: Site) -> Iterator[Lane]:
    """Without a batch axis, the tokens of all samples stand in one row."""
    if site.rank() == (4 if site.has_input(1) else 3) and not site.has_input(3):
        yield Lane(dict.fromkeys((0, 1, 2, 4, 5, 6, 9), 0), 0)


ROWS = [
    *runtime_rows(
        "CausalConvWithState",
        LAYER._replace(
            shape=_causal_convolution,
            batch=lanes(lambda site: [_state_lane(site, 3, 0)]),
            options=_ACTIVATIONS,
        ),
    ),
    *runtime_rows(
        "VarlenCausalConvWithState", LAYER._replace(shape=_packed_convolution, options=_ACTIVATIONS)
    ),
    *runtime_rows("LinearAttentionGate", LAYER._replace(shape=_gates, batch=by_rows(0, 3))),
    *runtime_rows(
        "LinearAttention",
        LAYER._replace(
            shape=_linear,
            types=lambda node: [0, node.fact(3 if node.has_input(3) else 0).elem],
            batch=lanes(lambda site: [_state_lane(site, 3, 0, 1, 2, 4, 5)]),
            options=_UPDATES,
        ),
    ),
    *runtime_rows(
        "GatedDeltaNet", LAYER._replace(shape=_delta, batch=_carry_delta, options=_UPDATES)
    ),
]
