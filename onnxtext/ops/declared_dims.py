"""What a declared `dim_param` means: a symbol, an expression of symbols, or nothing at all."""

from __future__ import annotations

import re
from collections.abc import Container

from onnxtext.graph.model import Model
from onnxtext.ops.dims import Dim, add, floor_divide, maximum, minimum, multiply
from onnxtext.ops.types import innermost, read_type

_NAMELESS = re.compile(r"|\?|\*|None|-\s*\d+")
_OPERATOR = re.compile(r"[-+*/(]")
_LONGEST_EXPRESSION = 200


def is_nameless(symbol: str) -> bool:
    """Whether exporters write this for a size that they do not know, so that it is no symbol."""
    return bool(_NAMELESS.fullmatch(symbol))


def meaning_of(dim: Dim, symbols: Container[str]) -> Dim:
    """A declared dim as the analysis reads it. `symbols` are those of the model's inputs."""
    if not isinstance(dim, str):
        return dim
    if is_nameless(dim):
        return None
    if len(dim) > _LONGEST_EXPRESSION or not _OPERATOR.search(dim):
        return dim
    import ast

    def read(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(int(number)):
                return int(number)
            case ast.Name(name) if name in symbols:
                return name
            case ast.UnaryOp(ast.USub(), operand):
                return multiply(read(operand), -1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return add(read(left), read(right), 1 if isinstance(sign, ast.Add) else -1)
            case ast.BinOp(left, ast.Mult(), right):
                return multiply(read(left), read(right))
            case ast.BinOp(left, ast.FloorDiv(), right) | ast.Call(
                ast.Name("floor"), [ast.BinOp(left, ast.Div(), right)]
            ):
                return floor_divide(read(left), read(right))
            case ast.Call(ast.Name("min" | "Min" | "max" | "Max" as name), [first, second]):
                return (minimum if name.lower() == "min" else maximum)(read(first), read(second))
        return None

    try:
        tree = ast.parse(dim.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return dim
    has_names = any(isinstance(node, ast.Name) and node.id in symbols for node in ast.walk(tree))
    found = read(tree) if has_names else None
    return dim if found is None else found


def input_symbols(model: Model) -> set[str]:
    types = (read_type(entry.type) for entry in model.proto.graph.input)
    dims = {dim for each in types if each for dim in innermost(each).dims or ()}
    return {dim for dim in dims if isinstance(dim, str) and not is_nameless(dim)}
