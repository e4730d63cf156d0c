"""The operator that someone meant, by ONNX's own names and by those of other frameworks."""

from __future__ import annotations

from functools import lru_cache

from onnxtext.diagnostics import near_miss, nearest
from onnxtext.ops.schemas import EXPERIMENTAL, histories, runtime_names

_FOREIGN_NAMES = {
    "Abs": "Absolute",
    "Acos": "Arccos",
    "Add": "AddV2 BiasAdd Plus",
    "And": "LogicalAnd",
    "Asin": "Arcsin",
    "Atan": "Arctan",
    "AveragePool": "AvgPool AvgPool1d AvgPool2d AvgPool3d AveragePooling2D",
    "BatchNormalization": "BatchNorm BatchNorm1d BatchNorm2d FusedBatchNorm FusedBatchNormV3",
    "Cast": "AsType Convert To",
    "Clip": "Clamp ClipByValue HardTanh Relu6",
    "Concat": "Cat Concatenate ConcatV2",
    "Constant": "Const",
    "ConstantOfShape": "Fill Full Ones Zeros",
    "Conv": "Conv1d Conv2d Conv3d Convolution DepthwiseConv2d DepthwiseConv2dNative",
    "ConvTranspose": "Conv2dBackpropInput Conv2dTranspose ConvTranspose2d Deconv Deconvolution",
    "DepthToSpace": "PixelShuffle",
    "DequantizeLinear": "Dequantize",
    "Div": "Divide RealDiv TrueDivide",
    "Equal": "Eq",
    "Expand": "Broadcast BroadcastTo",
    "Gather": "Embedding GatherV2 IndexSelect Take",
    "Gemm": "Addmm Dense FullyConnected InnerProduct Linear",
    "GlobalAveragePool": "AdaptiveAvgPool2d GlobalAveragePooling2D GlobalAvgPool",
    "Greater": "Gt",
    "GreaterOrEqual": "Ge GreaterEqual",
    "GroupNormalization": "GroupNorm",
    "Identity": "Clone Copy StopGradient",
    "If": "Cond",
    "InstanceNormalization": "InstanceNorm InstanceNorm2d",
    "LayerNormalization": "LayerNorm",
    "Less": "Lt",
    "LessOrEqual": "Le LessEqual",
    "Loop": "While",
    "MatMul": "BatchMatMul BatchMatMulV2 Bmm Dot Mm",
    "Max": "Maximum",
    "MaxPool": "MaxPool1d MaxPool2d MaxPool3d MaxPooling2D",
    "Min": "Minimum",
    "Mod": "FloorMod Remainder",
    "Mul": "Multiply",
    "Neg": "Negative",
    "NonMaxSuppression": "Nms",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Pad": "MirrorPad PadV2 ZeroPadding2D",
    "Pow": "Power",
    "QuantizeLinear": "Quantize",
    "Range": "Arange",
    "ReduceMean": "Average",
    "ReduceProd": "Prod",
    "Reshape": "View",
    "Resize": "Interpolate ResizeBilinear ResizeNearestNeighbor UpSampling2D",
    "RMSNormalization": "RmsNorm",
    "Sigmoid": "Logistic",
    "Slice": "Narrow StridedSlice",
    "SpaceToDepth": "PixelUnshuffle",
    "Split": "Chunk SplitV",
    "Sub": "Subtract",
    "Sum": "AddN",
    "Swish": "Silu",
    "Tile": "Repeat",
    "TopK": "TopKV2",
    "Transpose": "Permute SwapAxes",
    "Trilu": "Tril Triu",
    "Unsqueeze": "ExpandDims",
    "Where": "Select SelectV2",
    "Xor": "LogicalXor",
}


@lru_cache(maxsize=256)
def likely_operator(op_type: str, domain: str) -> str | None:
    """ONNX's name for an operator that is misspelt, or named as in another framework."""
    if not isinstance(op_type, str):
        return None
    known = histories().get(domain, {})
    if own := near_miss(op_type, {*runtime_names(domain)} - EXPERIMENTAL - {op_type}):
        return own
    spellings = {_plain(name): name for name in known}
    for name, aliases in _FOREIGN_NAMES.items():
        if name in known:
            spellings |= dict.fromkeys(aliases.lower().split(), name)
    exact = spellings.get(_plain(op_type.rpartition("::")[2]))
    swapped = (name for name in known if sorted(name.lower()) == sorted(op_type.lower()))
    return exact or next(swapped, None) or nearest(op_type, known)


def _plain(name: str) -> str:
    return name.replace("_", "").strip().lower()
