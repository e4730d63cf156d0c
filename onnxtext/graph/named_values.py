"""The value that a bare name means, outside a patch."""

from __future__ import annotations

from collections.abc import Callable

from onnxtext.diagnostics import Code, Error, as_text, did_you_mean, quoted
from onnxtext.graph.model import Model, Value


def named_value(
    model: Model, name: str, code: Code, is_suggested: Callable[[Value], bool] = bool
) -> Value:
    """The main graph's value of this name, or else the only one in the model."""
    name = _as_stored(model, name, code)
    if name and model.main.defines(name):
        return Value(model.main, name)
    scopes = [scope for scope in model.scopes() if name and scope.defines(name)]
    if not scopes:
        values = (Value(scope, known) for scope in model.scopes() for known in scope.names())
        hint = did_you_mean(name, (value.name for value in values if is_suggested(value)))
        raise Error(code(f"there is no value {quoted(name)}", hint=hint))
    if len(scopes) > 1:
        hint = "give one of them another name, with rename and its field within"
        raise Error(code(f"{len(scopes)} subgraphs have a value {quoted(name)}", hint=hint))
    return Value(scopes[0], name)


def _as_stored(model: Model, name: str, code: Code) -> str:
    """A name that is not UTF-8 is shown with escapes, and must be found by that spelling."""
    if not isinstance(name, str) or "\\x" not in name:
        return name
    names = {known for scope in model.scopes() for known in scope.names()}
    found = [it for it in names if as_text(it) == name]
    if len(found) > 1:
        raise Error(code(f"{len(found)} names are spelled {quoted(name)}, as one is not UTF-8"))
    return found[0] if found else name
