"""Takes each model of the zoo to other sizes and to symbols, and prints a table of verdicts.

The judge is the PyTorch module at the new size. Exits with 1 if set_size writes a bad model.
"""

import argparse
import itertools
import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from dirty_copies import DIRT
from judge import FAILS, RIGHT, TOLERANCE, WRONG, Verdict, open_session

import onnxtext

ANSWERED, REFUSED = "right with answers", "refused"
OUTCOMES = {
    "set_size": (RIGHT, ANSWERED, REFUSED, WRONG, FAILS),
    "onnxslim": (RIGHT, REFUSED, WRONG, FAILS),
}
SELECTOR = r'\{ (?:[^{}"]|"(?:[^"\\]|\\.)*")* \}'
ANSWER = re.compile(rf'\b(keep|follow) {SELECTOR}|\b(crop|interpolate): "(?:[^"\\]|\\.)*"')
MOST_ROUNDS = 3


def read_runs(path):
    """Each run's inputs by name, and its outputs. The first is at the exported size."""
    runs = defaultdict(lambda: ({}, []))
    for key, array in np.load(path).items():
        run, side, name = key.split("/", 2)
        if side == "in":
            runs[run][0][name] = array
        else:
            runs[run][1].append(array)
    return list(runs.values())


def cases_of(runs):
    """The new dims of each input that changes, and the runs that judge them."""
    (old, _), *others = runs
    for feeds, outputs in others:
        shapes = {name: list(it.shape) for name, it in feeds.items() if it.shape != old[name].shape}
        yield shapes, [(feeds, outputs)]
    symbolic = {}
    for name, array in old.items():
        sizes = zip(*(feeds[name].shape for feeds, _ in runs), strict=True)
        dims = [f"axis{at}" if len({*it}) > 1 else it[0] for at, it in enumerate(sizes)]
        if dims != list(array.shape):
            symbolic[name] = dims
    yield symbolic, runs


def judge(model, runs):
    try:
        session = open_session(model)
        names = [value.name for value in session.get_inputs()]
        results = [session.run(None, {name: feeds[name] for name in names}) for feeds, _ in runs]
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        return Verdict(FAILS, " ".join(str(error).split()))
    for outputs, (_, expected) in zip(results, runs, strict=True):
        for value, actual, wanted in zip(session.get_outputs(), outputs, expected, strict=True):
            if actual.shape != wanted.shape:
                return Verdict(WRONG, f"{value.name} is {actual.shape}, not {wanted.shape}")
            pairs = zip(value.shape, wanted.shape, strict=False)
            if any(isinstance(dim, int) and dim != size for dim, size in pairs):
                return Verdict(WRONG, f"{value.name} is declared {value.shape}")
            distance = np.abs(actual.astype("f8") - wanted).max()
            if not distance <= TOLERANCE * np.abs(wanted).max():
                return Verdict(WRONG, f"{value.name} {actual.shape} is off by {distance:.3g}")
    return Verdict(RIGHT)


def patched(document, shapes, answers):
    """The new model, or the refusal's text."""
    dims = next(iter(shapes.values()))
    names = [name for name, shape in shapes.items() if shape == dims]
    step = f"set_size {{ name: {json.dumps(names)} dims: {json.dumps(dims)} {' '.join(answers)} }}"
    try:
        return document.patch(step).to_bytes()
    except onnxtext.Error as error:
        return str(error)


def answer_sets(refusal):
    """What a user could paste. Entries that differ only in names and numbers are answered alike."""
    kinds = defaultdict(list)
    for line in refusal.splitlines():
        if offers := [match[0] for match in ANSWER.finditer(line)]:
            kinds[re.sub(r'"[^"]*"|\d', "", line)].append(offers)
    for choice in itertools.product(*(range(len(lines[0])) for lines in kinds.values())):
        pairs = zip(choice, kinds.values(), strict=True)
        if answers := [offers[at] for at, lines in pairs for offers in lines]:
            yield list(dict.fromkeys(answers))


def try_set_size(model, shapes, runs):
    document = onnxtext.load(model)
    result = patched(document, shapes, [])
    if isinstance(result, bytes):
        return judge(result, runs)
    pending = [(answers, 1) for answers in answer_sets(result)]
    for answers, rounds in itertools.islice(pending, 64):
        answered = patched(document, shapes, answers)
        if isinstance(answered, bytes) and judge(answered, runs).outcome == RIGHT:
            words = sorted({answer.split()[0].rstrip(":") for answer in answers})
            return Verdict(ANSWERED, f"{', '.join(words)}, in round {rounds}\n{result}")
        if isinstance(answered, str) and rounds < MOST_ROUNDS:
            pending += [([*answers, *more], rounds + 1) for more in answer_sets(answered)]
    return Verdict(REFUSED, result)


def try_onnxslim(model, shapes, runs):
    import onnxslim

    wanted = [f"{name}:{','.join(map(str, dims))}" for name, dims in shapes.items()]
    try:
        result = onnxslim.slim(onnx.load_from_string(model), input_shapes=wanted)
    except Exception as error:  # Whatever it raises, it has written nothing.
        return Verdict(REFUSED, repr(error))
    return judge(result.SerializeToString(), runs)


ATTEMPTS = {"set_size": try_set_size, "onnxslim": try_onnxslim}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="with NAME-FORM.onnx and NAME.npz")
    parser.add_argument("--only", default="", metavar="REGEX", help="models that match REGEX")
    parser.add_argument("--method", choices=ATTEMPTS, default="set_size")
    parser.add_argument("--dirt", choices=DIRT, help="patch copies with such declarations")
    parser.add_argument("--verbose", action="store_true", help="show each refusal whole")
    arguments = parser.parse_args()
    files = sorted(path for folder in arguments.folders for path in folder.iterdir())
    judges = {path.stem: path for path in files if path.suffix == ".npz"}
    counts = defaultdict(Counter)
    for path in (it for it in files if it.suffix == ".onnx" and re.search(arguments.only, it.stem)):
        name = path.stem.split("-")[0]
        model = path.read_bytes() if name in judges else b""
        if model and arguments.dirt:
            model = DIRT[arguments.dirt](onnx.load(path)).SerializeToString()
        for shapes, runs in cases_of(read_runs(judges[name])) if model else ():
            verdict = ATTEMPTS[arguments.method](model, shapes, runs)
            counts[name].update(["cases", verdict.outcome])
            reason = verdict.reason if arguments.verbose else verdict.reason.partition("\n")[0]
            dims = next(iter(shapes.values()))
            print(f"{path.stem} to {dims}: {verdict.outcome} {reason}", file=sys.stderr)
    columns, total = ["cases", *OUTCOMES[arguments.method]], sum(counts.values(), Counter())
    print("| Architecture |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name, count in (*counts.items(), ("**Total**", total)):
        print(f"| {name} |", " | ".join(str(count[key]) for key in columns), "|")
    is_bad = arguments.method == "set_size" and (total[WRONG] or total[FAILS])
    return 1 if is_bad or not total else 0


if __name__ == "__main__":
    sys.exit(main())
