"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.lanes import Lane, lanes
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft
from onnxtext.ops.dims import multiply
from onnxtext.ops.entry import OperatorEntry, Scaling, Shapes, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.view import NodeView

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _shapes(node: NodeView) -> Shapes:
    batch_first, gates = node.attribute("layout"), _GATES[node.op_type]
    *steps_and_batch, features = node.dims(0, 3, 3)
    steps, batch = steps_and_batch[::-1] if batch_first else steps_and_batch
    ways = 2 if node.attribute("direction") == b"bidirectional" else 1
    hidden = node.attribute("hidden_size") or node.dims(2, 3, 3)[2]
    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    rows = multiply(gates, hidden)
    wanted = [(ways, rows, features), (ways, rows, hidden), (ways, multiply(rows, 2)), (batch,)]
    for slot, dims in enumerate([*wanted, state, state, (ways, multiply(hidden, 3))], 1):
        node.shaped(slot, dims)
    node.demand_length(4, steps)
    every = (batch, steps, ways, hidden) if batch_first else (steps, ways, batch, hidden)
    return [every, state, state]


def _refit(node: Refit) -> Shapes:
    node.set_lengths(4, node.dims(0, 3, 3)[1 if node.attribute("layout") else 0])
    return None


@lanes
def _carry(site: Site) -> Iterator[Lane]:
    if site.attribute("layout"):
        yield Lane({0: 0, 4: 0, 5: 0, 6: 0}, 0)
    else:
        yield Lane({0: 1, 4: 0, 5: 1, 6: 1}, (2, 1, 1))


def _drop_sequence_flag(node: NodeDraft) -> None:
    node.attributes.pop("output_sequence", None)


def _is_plain(node: NodeView) -> bool:
    options = ("activations", "clip", "input_forget")
    return not (node.has_input(4) or any(map(node.has_attribute, options)))


ROWS = rows(
    "GRU 1-22, LSTM 1-22, RNN 1-22",
    OperatorEntry(
        _shapes,
        refit=_refit,
        batch=_carry,
        trusts_reference=_is_plain,
        family="layer",
        scaling=Scaling.BOUNDED,
        upgrades={7: _drop_sequence_flag},
        options={
            "direction": "forward reverse bidirectional",
            "activations": "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh "
            "HardSigmoid Elu Softsign Softplus",
        },
    ),
)
