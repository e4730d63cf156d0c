"""Seeds single faults in models, and counts how many verify and polygraphy find."""

import argparse
import json
import multiprocessing
import random
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from faults import FAULTS, PLAIN_FAULTS, with_branches
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import Comparator
from polygraphy.logger import G_LOGGER
from realistic import realistic_feeds

import onnxtext

CHANGE = 1e-3
"""A fault counts if it moves an output by this share of the output's largest value."""
ATTEMPTS, PATIENCE_SECONDS = 8, 600
WARM_UP = Path(__file__).parents[2] / "fixtures" / "classifier.onnx"


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(model), options, enable_fallback=False)


def changes_outputs(path, feeds, expected):
    """A model that no longer runs does not count: any tool notices that."""
    try:
        session = open_session(path)
        results = [session.run(None, feed) for feed in feeds]
    except Exception:
        return False
    pairs = (pair for run in zip(expected, results, strict=True) for pair in zip(*run, strict=True))
    return any(
        old.shape != new.shape or not np.allclose(new, old, 0, CHANGE * np.abs(old).max(initial=0))
        for old, new in pairs
    )


def polygraphy_says(old, new):
    G_LOGGER.module_severity = G_LOGGER.CRITICAL + 1
    try:
        results = Comparator.run([OnnxrtRunner(lambda p=p: open_session(p)) for p in (old, new)])
    except Exception:
        return "not compared"
    try:
        return "equal" if Comparator.compare_accuracy(results) else "different"
    except Exception:  # It raises for outputs of different shapes.
        return "different"


def seed_fault(model, kind, seed, path, feeds, expected, seen):
    """Changes the model and saves it. Says where, if the fault is a new one and counts."""
    nodes = FAULTS[kind](model.graph, random.Random(seed))
    if not nodes or (checksum := zlib.crc32(data := model.SerializeToString())) in seen:
        return None
    path.write_bytes(data)
    if not changes_outputs(path, feeds, expected):
        return None
    written = {name for node in nodes for name in node.output}
    bodies = [model.graph, *(item.g for item in model.graph.node[0].attribute)]
    readers = [node for body in bodies for node in body.node if written.intersection(node.input)]
    return checksum, *([it.name or it.output[0] for it in each] for each in (nodes, readers))


def onnxtext_says(old, new):
    report = onnxtext.verify(old, new, trace=True).to_dict()
    return report["verdict"], (report.get("first_difference") or {}).get("node")


def apart(function, *arguments):
    """In a forked process, since a faulty model may crash or hang onnxruntime."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=lambda: theirs.send(function(*arguments)))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(PATIENCE_SECONDS) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def records_of(model, kinds, source, arguments, folder):
    """Each faulty model is compared with the `source`, or else with the sound one."""
    old, new = folder / "old.onnx", folder / "new.onnx"
    onnx.save(model, old)
    session = open_session(old)
    feeds = realistic_feeds(model, session)
    expected = [session.run(None, feed) for feed in feeds]
    del session
    for kind, seeds in kinds.items():
        seen = set()
        for attempt in range(arguments.faults * ATTEMPTS):
            seed = f"{seeds} {kind} {attempt}"
            if found := apart(seed_fault, model, kind, seed, new, feeds, expected, seen):
                checksum, faulty, readers = found
                verdict, named = apart(onnxtext_says, source or old, new) or ("crashed", None)
                yield {
                    "kind": kind,
                    "seed": seed,
                    "fault": faulty[0],
                    "verdict": verdict,
                    "named": named,
                    "place": "node" if named in faulty else "reader" if named in readers else "",
                    "polygraphy": None if source else apart(polygraphy_says, old, new),
                }
                seen.add(checksum)
                if len(seen) == arguments.faults:
                    break


def records_for_file(path, arguments, folder):
    model, seeds = onnx.load(path), f"{arguments.seed} {path.name}"
    source = path.with_stem(f"{path.stem.split('-')[0]}-torchscript") if arguments.across else None
    yield from records_of(model, dict.fromkeys(PLAIN_FAULTS, seeds), source, arguments, folder)
    has_cache = any("past" in entry.name for entry in model.graph.input)
    if not source and not has_cache and model.ByteSize() < 1 << 20:
        kinds = {"broken branch": seeds}
        yield from records_of(with_branches(model), kinds, None, arguments, folder)


def print_summary(records):
    groups = defaultdict(list)
    for record in records:
        groups[record["kind"]].append(record)
    columns = [("verdict", "different"), ("verdict", "equal"), ("place", "node")]
    columns += [("place", "reader"), *(("polygraphy", it) for it in ("different", "equal"))]
    print("| Fault | Seeded | " + " | ".join(map(": ".join, columns)) + " |")
    print("|---" * (2 + len(columns)) + "|")
    for kind, group in [*((kind, groups[kind]) for kind in FAULTS), ("all", records)]:
        counts = [sum(it[key] == value for it in group) for key, value in columns]
        print("| " + " | ".join(map(str, [kind, len(group), *counts])) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="a file of JSON lines, which is added to")
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--faults", type=int, default=2, help="of each kind, for each model")
    parser.add_argument(
        "--across", action="store_true", help="compare with the zoo's TorchScript export"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # What the tools import on first use is then loaded once, before the processes fork.
    onnxtext_says(WARM_UP, WARM_UP)
    polygraphy_says(WARM_UP, WARM_UP)
    with tempfile.TemporaryDirectory() as folder, arguments.records.open("a") as records:
        for path in arguments.models:
            for record in records_for_file(path, arguments, Path(folder)):
                print(json.dumps(record | {"model": path.name}), file=records, flush=True)
    print_summary([json.loads(line) for line in arguments.records.read_text().splitlines()])


if __name__ == "__main__":
    main()
