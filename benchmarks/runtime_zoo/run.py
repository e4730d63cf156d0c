"""Checks, analyses, patches and damages the models that build.py has made, beside onnxruntime.

It prints the tables of docs/results.md, and fails on any wrong result.
"""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import decoders
import numpy as np
import onnx
from batch_oracle import assert_per_sample, rebatched
from guarded_runtime import GuardedRuntime, RuntimeFailure
from runtime_slips import SLIPS, Slip, runtime_node_indices
from soundness import falsehoods, proven_facts
from support import dims

import onnxtext
from onnxtext.ops.dims import is_known

sys.path.insert(0, str(Path(__file__).parents[1]))
from processes import print_table

HEAD_SIZE = 16
RUNS = [(1, 5, 0), (1, 3, 4), (2, 1, 6), (3, 4, 0)]
"""The batch, the new tokens, and those in the cache."""


def feeds_at(model, batch, length, past):
    sizes = {"batch": batch, "batch_size": batch, "kv_cache_dim": HEAD_SIZE}
    sizes |= {"past_sequence_length": past, "total_sequence_length": past + length}
    sizes |= {"past_sliding_length": decoders.WINDOW_ROOM}
    numbers, feeds = np.random.default_rng(0), []
    for value in model.graph.input:
        shape = [sizes.get(dim, length) if isinstance(dim, str) else dim for dim in dims(value)]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        feeds.append(numbers.standard_normal(shape, "f") if dtype == "f" else np.ones(shape, dtype))
    return feeds


def on_decoder(model, name):
    def made(*recipe, **params):
        return decoders.with_recipe(model, *recipe, **params).to_proto()

    decoders.judge_last_token(model, made("last-token", "last_token"), HEAD_SIZE)
    if name.startswith("whisper"):
        return "last token"
    states = decoders.judge_hidden_states(model, made("hidden-states", "hidden_states"), HEAD_SIZE)
    of_torch = [json.loads(it.value) for it in model.metadata_props if it.key == "hidden_states"]
    for expected in of_torch:
        np.testing.assert_allclose(states, expected, rtol=1e-3, atol=1e-3)
    stages = [made("two-stages", stage) for stage in ("first", "second")]
    decoders.judge_stages(model, *stages, HEAD_SIZE)
    decoders.judge_step(model, made("decoding-step", "step", head_size=HEAD_SIZE), HEAD_SIZE)
    return "all four" + (", and as in torch" if of_torch else "")


def on_convolutional(model):
    try:
        for size, to in ((5, 5), (3, "N")):
            assert_per_sample(model, rebatched(model, to), size)
    except onnxtext.Error as error:
        assert "DynamicQuantizeLinear" in str(error) and "would mix" in str(error)
        return "batch refused"
    new = decoders.with_recipe(model, "integer-interface", "integers")
    decoders.judge_integers(model, new.to_proto())
    return "integers, batch"


def judged(name, model, runtime):
    assert not {"unchecked-operator", "cannot-run"} & {it.code for it in problems(model)}, name
    for run in RUNS:
        assert falsehoods(runtime, model, feeds_at(model, *run)) == [], (name, run)
    facts = proven_facts(model)
    shapes = [facts[it].dims for node in model.graph.node for it in node.output if it]
    full = sum(it is not None and all(map(is_known, it)) for it in shapes)
    recipes = on_convolutional(model) if name.startswith("convolutional") else ""
    if model.graph.output[0].name == "logits":
        recipes = on_decoder(model, name)
    counts = [len(model.graph.node), len(runtime_node_indices(model))]
    return [name, *counts, f"{full} of {len(shapes)}", recipes]


def problems(model):
    return onnxtext.load(model).check()


def block_of(text, index):
    """The offsets of the main graph's node at this index."""
    starts = [it.start() for it in re.finditer(r"\n  (?=\w)", text)]
    nodes = [
        pair for pair in pairwise([*starts, len(text)]) if text.startswith("\n  node {", pair[0])
    ]
    return range(*nodes[index])


def count_slips(model, runtime, rounds, counts, misses):
    inherited = {(it.code, it.subject) for it in problems(model)}
    feeds = feeds_at(model, *RUNS[1])
    for seed in range(rounds * len(SLIPS)):
        slip, kind = Slip(model, seed), SLIPS[seed % len(SLIPS)]
        if not slip.make(kind) or slip.model == model:
            continue
        text = onnxtext.load(slip.model).text
        found = onnxtext.loads(text).check()
        errors = [
            it for it in found if it.severity == "error" and (it.code, it.subject) not in inherited
        ]
        try:
            runtime.run(slip.model.SerializeToString(), feeds)
            counts[kind].update(runs=1, objected=bool(errors))
            misses += [f"runs, {kind}: {it.message}" for it in errors[:1]]
        except RuntimeFailure as failure:
            block = block_of(text, slip.index)
            spans = [it.span for error in errors for it in (error, *error.related) if it.span]
            is_located = any(span.start in block for span in spans)
            counts[kind].update(refused=1, reported=bool(errors), located=is_located)
            if not is_located:
                said = errors[0].message if errors else "nothing"
                misses.append(f"{slip.node.op_type}, {kind}: {str(failure)[-150:]!r}; we: {said}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--rounds", type=int, default=10, help="slips of each kind in each model")
    arguments = parser.parse_args()
    rows, counts, misses = [], defaultdict(Counter), []
    with GuardedRuntime() as runtime:
        for path in sorted(arguments.zoo.glob("*.onnx")):
            model = onnx.load(path)
            rows.append(judged(path.stem, model, runtime))
            if runtime_node_indices(model):
                count_slips(model, runtime, arguments.rounds, counts, misses)
    print_table(["Model", "Nodes", "Of onnxruntime", "Full shapes", "Recipes that hold"], rows)
    counts["all"] = sum(counts.values(), Counter())
    columns = ["refused", "reported", "located", "runs", "objected"]
    print_table(["Slip", *columns], [[k, *(it[c] for c in columns)] for k, it in counts.items()])
    print(*misses, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
