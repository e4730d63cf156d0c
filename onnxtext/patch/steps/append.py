from __future__ import annotations

from onnxtext.patch.join_step import Join


class Append(Join):
    """Joins another model behind, so that this model's outputs feed its inputs.

    Inputs and outputs that are not connected stay. Only clashing names change: inner ones before
    those of inputs and outputs, and the other model's before this one's. Symbolic dims that meet
    become one. The model with the older opset is converted as by `set_opset`. Imports, functions,
    metadata and comments come along. The IR version rises only if the other model's contents need
    that. If the other model has `training_info`, the step is refused.
    """

    example = """append {
  model: "pooling.onnx"
  connect { from: "last_hidden_state" to: "tokens" }
  connect { from: "attention_mask" to: "mask" }
}"""
    is_in_front = False
