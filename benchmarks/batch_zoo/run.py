"""Takes each model of the zoo to a batch of 3 and of "N", and prints a table of verdicts.

Exits with 1 if set_batch writes a bad model, crashes, or is right in under 95% of cases.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import onnx
import usual_recipe
from dirty_copies import DIRT
from judge import FAILS, RIGHT, WRONG, Judge, Verdict

REFUSED, CRASHED = "refused", "crashed"
TARGETS = (3, "N")
REQUIRED_SHARE = 0.95
TIMEOUT_SECONDS = 300
OUTCOMES = {"set_batch": (RIGHT, REFUSED, WRONG, FAILS, CRASHED), "recipe": (RIGHT, WRONG, FAILS)}


def try_set_batch(model, output, target, judge):
    step = f"set_batch {{ to: {json.dumps(target)} }}"
    command = [sys.executable, "-m", "onnxtext", "patch", model, "-e", step, "-o", output]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return Verdict(CRASHED, f"no answer in {TIMEOUT_SECONDS} s")
    if result.returncode == 0:
        return judge.verdict(output, target)
    lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
    # Python also exits with 1 on an uncaught exception or a missing module.
    broken = "Traceback (most recent" in result.stderr or "No module named" in result.stderr
    if result.returncode == 1 and not broken:
        return Verdict(REFUSED, lines[0])
    return Verdict(CRASHED, lines[-1])


def try_recipe(model, output, target, judge):
    usual_recipe.rebatch(model, output, target)
    return judge.verdict(output, target)


ATTEMPTS = {"set_batch": try_set_batch, "recipe": try_recipe}


def measure(models, methods, dirt):
    """Counts (method, outcome) for each family, and logs each verdict to stderr."""
    counts = defaultdict(Counter)
    for model in models:
        note = json.loads(model.with_suffix(".json").read_text())
        judge = Judge(model, note["batch_axes"])
        for target in TARGETS:
            counts[note["family"]]["cases"] += 1
            for method in methods:
                with tempfile.TemporaryDirectory() as folder:
                    source = Path(folder, "dirty.onnx") if dirt else model
                    if dirt:
                        onnx.save(DIRT[dirt](onnx.load(model)), source)
                    verdict = ATTEMPTS[method](source, Path(folder, model.name), target, judge)
                counts[note["family"]][method, verdict.outcome] += 1
                line = f"{model.stem} to {target}, {method}: {verdict.outcome}"
                print(f"{line}: {verdict.reason}" if verdict.reason else line, file=sys.stderr)
    return counts


def print_table(rows, methods):
    columns = [(method, outcome) for method in methods for outcome in OUTCOMES[method]]
    print("| Family | Cases |", " | ".join(": ".join(column) for column in columns), "|")
    print("|---|" + "--:|" * (1 + len(columns)))
    for family, count in rows:
        print(f"| {family} |", " | ".join(str(count[key]) for key in ["cases", *columns]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that export.py filled")
    parser.add_argument("--only", default="", metavar="TEXT", help="names that contain TEXT")
    parser.add_argument("--skip", metavar="TEXT", help="leave out names that contain TEXT")
    parser.add_argument("--method", choices=ATTEMPTS, help="run this one alone")
    parser.add_argument("--dirt", choices=DIRT, help="patch copies with such declarations")
    arguments = parser.parse_args()
    models = [
        path
        for path in sorted(arguments.zoo.glob("*.onnx"))
        if arguments.only in path.stem and not (arguments.skip and arguments.skip in path.stem)
    ]
    if not models:
        parser.error(f"no matching models in {arguments.zoo}")

    methods = [arguments.method] if arguments.method else list(ATTEMPTS)
    counts = measure(models, methods, arguments.dirt)
    total = sum(counts.values(), Counter())
    print_table([*sorted(counts.items()), ("**Total**", total)], methods)
    if "set_batch" not in methods:
        return 0
    right, refused = total["set_batch", RIGHT], total["set_batch", REFUSED]
    passed = right + refused == total["cases"] and right >= REQUIRED_SHARE * total["cases"]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
