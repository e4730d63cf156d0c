from __future__ import annotations

from onnxtext.patch.join_step import Join


class Prepend(Join):
    """Joins another model in front, so that its outputs feed this model's inputs.

    Its inputs take the place of those. In all else it works as `append` does.
    """

    example = 'prepend { model: "preprocess.onnx" }'
    is_in_front = True
