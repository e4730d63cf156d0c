"""What a model's IR version means."""

from __future__ import annotations

from onnxtext.protos import IR_VERSION, ModelProto

IMPORTS_IR = 3
DEFAULTS_IR = 4
"""From here on an initializer need not be an input, and is only a default if it is one."""


def ir_version_of(proto: ModelProto) -> int:
    """The model's IR version, or the newest if it has none that makes sense."""
    return int(proto.ir_version if 0 < proto.ir_version <= IR_VERSION else IR_VERSION)


def lists_constants(proto: ModelProto) -> bool:
    """Whether each initializer must also be an input, and is a constant all the same."""
    return ir_version_of(proto) < DEFAULTS_IR


def lacks_imports(proto: ModelProto) -> bool:
    return ir_version_of(proto) < IMPORTS_IR
