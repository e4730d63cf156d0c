"""The result of a comparison, and how it reads as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any, NamedTuple, TypeVar

from onnxtext.diagnostics import Diagnostic, abridged, counted, listed, quoted
from onnxtext.name_groups import fold_names
from onnxtext.ops.types import spell_dims
from onnxtext.running.closeness import Closeness, combined
from onnxtext.running.divergence import Divergence, NodeError

_MOST_STEPS_SHOWN = 8


class FedInput(NamedTuple):
    name: str
    old_name: str
    shapes: list[tuple[int, ...]]
    """The different ones that it had."""
    origin: str
    extremes: tuple[float, float] | None


class ComparedOutput(NamedTuple):
    name: str
    old_name: str
    shape: tuple[int, ...] | None
    closeness: Closeness
    samples: int = 1


_Entry = TypeVar("_Entry", FedInput, ComparedOutput)


@dataclass
class Report:
    """True only if the models are equal."""

    inputs: list[FedInput] = field(default_factory=list)
    outputs: list[ComparedOutput] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """An error for each difference, and a warning for all that was not compared."""
    runs: int = 0
    ran_new: bool = False
    trace: Divergence | None = None

    def __bool__(self) -> bool:
        return self.verdict == "equal"

    def __str__(self) -> str:
        return "\n".join(
            [*self.lines, *map(str, self.diagnostics), *self.trace_lines, self.summary]
        )

    @property
    def agreeing(self) -> list[str]:
        return [output.name for output in self.outputs if not output.closeness.difference]

    @property
    def verdict(self) -> str:
        """One of "equal", "different", "partly compared" and "not compared"."""
        if any(found.severity == "error" for found in self.diagnostics):
            return "different"
        if not self.agreeing:
            return "not compared"
        return "partly compared" if self.diagnostics else "equal"

    @property
    def summary(self) -> str:
        outputs = counted(len(self.agreeing), "output")
        details = {
            "equal": f" in {outputs}",
            "partly compared": f": agreement in {outputs}",
            "not compared": ": only ran the new model" if self.ran_new else "",
        }
        return self.verdict + details.get(self.verdict, "")

    @property
    def lines(self) -> list[str]:
        """What was fed, and each output that agrees. Repeated layers stand once."""
        lines = []
        for label, inputs in folded(self.inputs, lambda it: (*it.shapes, it.origin)):
            first, *others = map(spell_dims, inputs[0].shapes)
            ends = [end for each in inputs for end in each.extremes or ()]
            span = f", {min(ends):.6g} to {max(ends):.6g}" if ends else ""
            also = f"; also {abridged(others)}" if others else ""
            lines.append(f"input {label} {first} {inputs[0].origin}{span}{also}")
        agreeing = [output for output in self.outputs if not output.closeness.difference]
        for label, outputs in folded(agreeing, lambda it: it.shape):
            found, (*_, shape, _, samples) = combined([it.closeness for it in outputs]), outputs[0]
            label += "" if shape is None else f" {spell_dims(shape)}"
            how = f"agrees ({spell_errors(found)})" if found.largest_error else "is identical"
            how += f", sample by sample ({samples:,})" if samples > 1 else ""
            lines.append(f"output {label} {how}")
        return lines + self.notes

    @property
    def trace_lines(self) -> list[str]:
        return list(_trace_lines(self.trace)) if self.trace else []

    @property
    def causes(self) -> list[str]:
        """Those of the trace's lines that do not follow the error through the graph."""
        return list(_trace_lines(replace(self.trace, growth=[]))) if self.trace else []

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        inputs = [
            {"name": str(it.name), "old_name": str(it.old_name), "origin": it.origin}
            | {"shapes": [list(shape) for shape in it.shapes]}
            for it in self.inputs
        ]
        outputs = [
            {"name": str(it.name), "old_name": str(it.old_name)}
            | {"shape": None if it.shape is None else list(it.shape)}
            | _figures(it.closeness)
            for it in self.outputs
        ]
        diagnostics = [
            {key: str(getattr(it, key)) for key in ("code", "severity", "message", "hint")}
            for it in self.diagnostics
        ]
        found = {"verdict": self.verdict, "runs": self.runs, "inputs": inputs, "outputs": outputs}
        found |= {"notes": self.notes, "diagnostics": diagnostics}
        return found | (_trace_dict(self.trace) if self.trace else {})


def folded(entries: Sequence[_Entry], key: Any) -> Iterator[tuple[str, list[_Entry]]]:
    """Labels for entries, of which those with like names and an equal `key` share one."""
    groups: dict[Any, dict[str, _Entry]] = {}
    for entry in entries:
        groups.setdefault((key(entry), entry.name == entry.old_name), {})[entry.name] = entry
    places = {entry.name: place for place, entry in enumerate(entries)}
    parts = [
        (places[names[0]], pattern, [group[name] for name in names])
        for group in groups.values()
        for pattern, names in fold_names(group).items()
    ]
    for _, pattern, members in sorted(parts, key=lambda part: part[0]):
        former = listed(member.old_name for member in members)
        is_renamed = members[0].name != members[0].old_name
        yield quoted(pattern) + (f" (was {former})" if is_renamed else ""), members


def spell_errors(found: Closeness) -> str:
    errors = f"largest error {found.largest_error:.2g}, relative {found.relative_error:.2g}"
    return f"{errors}, cosine {found.cosine:.6f}"


def _trace_lines(trace: Divergence) -> Iterator[str]:
    if first := trace.first:
        yield f"first difference: {' > '.join([*trace.branches, first.node.label])}"
        was = f" (was {quoted(first.old_value)})" if first.value != first.old_value else ""
        yield f"  in {quoted(first.value)}{was}, {first.closeness.difference}"
        if first.closeness.is_measured:
            after = first.closeness.relative_error
            yield f"  relative error {trace.error_before:.2g} before it, {after:.2g} after it"
        if trace.unpaired:
            labels = abridged([node.label for node in reversed(trace.unpaired)])
            yield f"  just before it, without a counterpart: {labels}"
        later = [error for error in trace.growth[1:] if error.closeness.is_measured]
        stride = len(later) // _MOST_STEPS_SHOWN + 1
        for error in reversed(later[::-stride]):
            yield f"  {error.closeness.relative_error:.2g} after {error.node.label}"
        if (step := trace.largest_step) and step is not first:
            yield f"  it grows most at {step.node.label}, to {step.closeness.relative_error:.2g}"
    else:
        worst = max((it.closeness.relative_error for it in trace.errors), default=0.0)
        nodes = counted(len(trace.errors), "node")
        yield f"no output differs; at {nodes}, the relative error is up to {worst:.2g}"
    if overflow := trace.overflow:
        needed = f", where the old model reaches {overflow.needed:.3g}" if overflow.needed else ""
        yield f"FLOAT16 first overflows at {overflow.node.label}{needed}"
        if overflow.advice:
            yield f"  {overflow.advice}"


def _trace_dict(trace: Divergence) -> dict[str, Any]:
    first, overflow = None, None
    if trace.first:
        first = _node_dict(trace.first)
        first |= {"error_before": trace.error_before, "error_after": first["relative_error"]}
        first["branches"] = trace.branches
        first["unpaired_before"] = [str(node.subject) for node in trace.unpaired]
    if found := trace.overflow:
        overflow = {"node": str(found.node.subject), "value": str(found.value)}
        overflow |= {"needed": found.needed, "keep": found.keep}  # type: ignore[dict-item]
    nodes = list(map(_node_dict, trace.errors))
    step = _node_dict(trace.largest_step) if trace.largest_step else None
    return {"first_difference": first, "largest_step": step, "overflow": overflow, "nodes": nodes}


def _node_dict(error: NodeError) -> dict[str, Any]:
    names = {"node": error.node.subject, "op_type": error.node.op_type}
    names |= {"value": error.value, "old_value": error.old_value}
    return {key: str(name) for key, name in names.items()} | _figures(error.closeness)


def _figures(found: Closeness) -> dict[str, Any]:
    numbers = {key: getattr(found, key) for key in ("largest_error", "relative_error", "cosine")}
    numbers = {key: n if found.is_measured and isfinite(n) else None for key, n in numbers.items()}
    return {"agrees": not found.difference, "difference": found.difference or None} | numbers
