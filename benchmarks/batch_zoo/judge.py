"""Decides whether a rebatched model gives each sample what the batch-1 original gives it."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import onnxruntime

RIGHT, WRONG, FAILS = "right", "wrong", "fails to run"
SAMPLES = 3
# Relative to an output's largest value: batched kernels add in another order.
TOLERANCE = 1e-4
# Samples must lie this many tolerances apart, so that one can never pass for another.
MARGIN = 10
TOKENS = 50


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str = ""


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Constant folding trusts declared shapes, so stale ones do here what they do in deployment.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    source = model if isinstance(model, bytes) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def make_samples(session):
    """Seeded feeds for a static batch-1 model, one for each sample."""
    random = np.random.default_rng(0)
    return [
        {value.name: _draw(random, value, index) for value in session.get_inputs()}
        for index in range(SAMPLES)
    ]


def _draw(random, value, index):
    element = value.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype("float32" if element == "float" else element)
    if "mask" in value.name:
        # Each sample has its own padding, or a mask shared by the batch would pass.
        mask = np.ones(value.shape, dtype)
        mask[..., max(1, value.shape[-1] - 2 * index) :] = 0
        return mask
    if dtype.kind != "f":
        binary = dtype.kind == "b" or "token_type" in value.name
        return random.integers(2 if binary else TOKENS, size=value.shape).astype(dtype)
    # Pooling averages noise away, so samples also differ in contrast and in each channel's mean.
    means = random.standard_normal(value.shape[:2] + [1] * (len(value.shape) - 2))
    return (random.standard_normal(value.shape) * (1 + index / 2) + means).astype(dtype)


class Judge:
    """Runs the original once, then judges any number of rebatched copies.

    `batch_axes` gives each output's true batch axis. It can be left out only where no output has
    two dims of 1: nothing in [1, 1, H] says which of them should grow, and taking the rebatched
    model's word for it would pass samples that were stacked as channels.
    """

    def __init__(self, original, batch_axes=None):
        session = open_session(original)
        self.samples = make_samples(session)
        self.names = [value.name for value in session.get_outputs()]
        runs = [session.run(None, sample) for sample in self.samples]
        self.expected = list(zip(*runs, strict=True))
        for name, outputs in zip(self.names, self.expected, strict=True):
            _require_distinct(name, outputs)
        self.axes = batch_axes or [_only_unit_axis(output.shape) for output in runs[0]]

    def verdict(self, rebatched, target):
        """Judges a model whose batch should now be `target`: a size, or a symbol's name."""
        # A symbol promises every size, so one size is not enough.
        sizes = (SAMPLES, 2, 1) if isinstance(target, str) else (target,)
        try:
            session = open_session(rebatched)
            runs = {size: session.run(self.names, self._feed(size)) for size in sizes}
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            return Verdict(FAILS, " ".join(str(error).split()))
        for size, outputs in runs.items():
            if fault := self._output_fault(size, outputs):
                return Verdict(WRONG, fault)
        if fault := self._declaration_fault(session, target):
            return Verdict(WRONG, fault)
        return Verdict(RIGHT)

    def _feed(self, size):
        return {
            name: np.concatenate([self.samples[i % SAMPLES][name] for i in range(size)])
            for name in self.samples[0]
        }

    def _output_fault(self, size, outputs):
        for name, axis, alone, actual in zip(
            self.names, self.axes, self.expected, outputs, strict=True
        ):
            wanted = np.concatenate([alone[i % SAMPLES] for i in range(size)], axis)
            if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
                return (
                    f"{name} is {actual.dtype}{list(actual.shape)}, "
                    f"not {wanted.dtype}{list(wanted.shape)}"
                )
            for index, part in enumerate(np.split(actual, size, axis)):
                distance = _distance(part, alone[index % SAMPLES])
                # Written so that a NaN is a fault.
                if not distance <= _tolerance(alone):
                    return f"{name} is off by {distance:.3g} for sample {index} of {size}"
        return None

    def _declaration_fault(self, session, target):
        declared = {v.name: v.shape for v in session.get_inputs() + session.get_outputs()}
        for name, sample in self.samples[0].items():
            if declared.get(name) != [target, *sample.shape[1:]]:
                return f"input {name} is declared {declared.get(name)}"
        for name, axis, alone in zip(self.names, self.axes, self.expected, strict=True):
            wanted = list(alone[0].shape)
            wanted[axis] = target
            shape = declared[name]
            # An output may leave a dim open, but a number that it states must be true.
            if len(shape) != len(wanted) or any(
                isinstance(dim, int) and dim != true
                for dim, true in zip(shape, wanted, strict=True)
            ):
                return f"output {name} is declared {shape}, not {wanted}"
        return None


def _only_unit_axis(shape):
    if shape.count(1) != 1:
        raise ValueError(f"the batch axis of an output of shape {shape} must be given")
    return shape.index(1)


def _distance(first, second):
    return np.abs(first.astype(np.float64) - second).max()


def _tolerance(outputs):
    return TOLERANCE * np.abs(outputs).max() if outputs[0].dtype.kind == "f" else 0


def _require_distinct(name, outputs):
    if not np.isfinite(outputs).all():
        raise AssertionError(f"the original's {name} is not finite")
    if any(_distance(*pair) <= MARGIN * _tolerance(outputs) for pair in combinations(outputs, 2)):
        raise AssertionError(f"the original's {name} hardly differs between samples")
