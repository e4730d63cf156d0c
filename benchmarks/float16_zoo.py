"""Converts models to float16 with set_precision and with two converters, and runs each result.

It takes folders of models, and adds the published ones. Each verdict goes to standard error.
"""

import argparse
import re
import sys
import warnings
from collections import Counter, defaultdict
from math import prod
from pathlib import Path

import numpy as np
import onnx
import published_models
from guarded_runtime import GuardedRuntime, RuntimeFailure
from model_copies import copy_of
from peer_computing import CONVERTERS
from processes import print_table
from zoo_feeds import distance, feeds_of

import onnxtext

CLOSE, FAR, BROKEN, FAILED = OUTCOMES = "close", "far off", "does not run", "no result"
MOST_DISTANCE = 0.02


def with_onnxtext(model):
    document = onnxtext.load(model).patch("set_precision { from: FLOAT to: FLOAT16 }")
    return onnx.ModelProto.FromString(document.to_bytes())


def float_entries(model):
    constants = [it.t for node in model.graph.node for it in node.attribute if it.HasField("t")]
    tensors = [*model.graph.initializer, *constants]
    return sum(prod(it.dims) for it in tensors if it.data_type == onnx.TensorProto.FLOAT)


def judge(runtime, convert, model, feeds, expected):
    """An outcome, a remark, and the share of FLOAT weights that is left."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = convert(copy_of(model))
    except Exception as error:
        return FAILED, str(error), 1
    left = float_entries(result) / (float_entries(model) or 1)
    try:
        found = distance(expected, runtime.run(result.SerializeToString(), feeds))
    except RuntimeFailure as failure:
        return BROKEN, str(failure), left
    return CLOSE if found <= MOST_DISTANCE else FAR, f"{found:.2g}", left


def models(folders):
    for folder in folders:
        for path in sorted(folder.glob("*.onnx")):
            yield folder.name, path.stem, path
    for name in published_models.MODELS:
        yield "published", name, published_models.download(name)


def feeds_for(group, name, model):
    if group != "published":
        return feeds_of(model)
    feeds = published_models.feeds_for(name, 12)
    if name == "piper":
        # Without its noise, a voice gives the same samples each time.
        feeds[2] = np.float32([0, 1, 0])
    return feeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--only", default="", help="a regular expression that the name must hold")
    parser.add_argument("--alone", action="store_true", help="without the converters")
    arguments = parser.parse_args()
    tools = {"onnxtext": with_onnxtext} | ({} if arguments.alone else CONVERTERS)
    counts, shares = defaultdict(Counter), defaultdict(list)
    with GuardedRuntime() as runtime:
        for group, name, path in models(arguments.folders):
            if not re.search(arguments.only, name):
                continue
            model = onnx.load(path)
            feeds = feeds_for(group, name, model)
            try:
                expected = runtime.run(model.SerializeToString(), feeds)
            except RuntimeFailure as failure:
                print(f"{name} does not run as it is: {failure}", file=sys.stderr)
                continue
            for tool, convert in tools.items():
                outcome, remark, left = judge(runtime, convert, model, feeds, expected)
                counts[group, tool][outcome] += 1
                shares[group, tool] += [1 - left] if outcome == CLOSE else []
                line = f"{name}, {tool}: {outcome}, {left:.1%} left: {remark[:200]}"
                print(line, file=sys.stderr)
    rows = [
        [*key, count.total(), *map(count.__getitem__, OUTCOMES), f"{np.mean(shares[key] or 0):.1%}"]
        for key, count in counts.items()
    ]
    print_table(["Models", "Tool", "Count", *OUTCOMES, "Weights converted, if close"], rows)


if __name__ == "__main__":
    main()
