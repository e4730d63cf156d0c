"""How each operator treats the batch, by family. One that is missing here is refused."""

from onnxtext.patch.batch.changes import Rule
from onnxtext.patch.batch.rules import (
    elementwise,
    indexing,
    layers,
    links,
    movement,
    reductions,
    reshaping,
)

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **indexing.RULES,
    **layers.RULES,
    **links.RULES,
    **movement.RULES,
    **reductions.RULES,
    **reshaping.RULES,
}
