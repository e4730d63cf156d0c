"""The operators of the domain ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.lanes import Lane, any_axis, lanes
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, NotConvertible
from onnxtext.ops.entries import same_shape
from onnxtext.ops.entry import OperatorEntry, Row, never, rows


@lanes
def _row_by_row(site: Site) -> Iterator[Lane]:
    if site.rank() == 2:
        yield Lane({0: 0}, 0)


def _label_keys(node: NodeDraft) -> None:
    names = ("keys_floats", "keys_int64s", "keys_strings")
    keys = [key for name in names for key in node.attribute(name, [])]
    if any(key != key for key in keys):
        raise NotConvertible("a NaN key matches by its bits before opset 4, and any NaN after")
    if len(set(keys)) < len(keys):
        raise NotConvertible("a key is repeated, and the last one counts only from opset 4 on")


def _ml_rows(operators: str, entry: OperatorEntry) -> list[Row]:
    return rows(operators, entry, "ai.onnx.ml")


_KEYS = ("keys_strings", "keys_int64s", "keys_floats", "cats_strings", "cats_int64s")
_ELEMENTWISE = OperatorEntry(
    same_shape, batch=any_axis, family="elementwise", compared_attributes=_KEYS
)
_MODEL = OperatorEntry(
    batch=_row_by_row,
    trusts_reference=never,
    family="layer",
    compared_attributes=["nodes_values"],
    options={
        "aggregate_function": "AVERAGE SUM MIN MAX",
        "kernel_type": "LINEAR POLY RBF SIGMOID",
        "nodes_modes": "BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF",
        "norm": "MAX L1 L2",
        "post_transform": "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT",
    },
)

ROWS = [
    *_ml_rows("Binarizer 1, CategoryMapper 1", _ELEMENTWISE),
    *_ml_rows(
        "LabelEncoder 1-4",
        _ELEMENTWISE._replace(upgrades={4: _label_keys}, downgrades={4: _label_keys}),
    ),
    *_ml_rows("Imputer 1, Normalizer 1, Scaler 1", _MODEL._replace(shape=same_shape)),
    *_ml_rows(
        "LinearClassifier 1, LinearRegressor 1, SVMClassifier 1, SVMRegressor 1, TreeEnsemble 5,"
        "TreeEnsembleClassifier 1-5, TreeEnsembleRegressor 1-5",
        _MODEL,
    ),
    *_ml_rows(
        "ArrayFeatureExtractor 1, CastMap 1, DictVectorizer 1, FeatureVectorizer 1,ZipMap 1",
        OperatorEntry(),
    ),
    *_ml_rows("OneHotEncoder 1", OperatorEntry(compared_attributes=_KEYS)),
]
