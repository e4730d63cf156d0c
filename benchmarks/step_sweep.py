"""Applies each step that should keep a model's meaning to every corpus model that onnxruntime runs.

It prints the tables of docs/step-sweep.md, and fails if a result is wrong or a step crashes.
"""

import argparse
import re
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from dirty_copies import DIRT, freed_and_dirty
from processes import print_table
from step_judge import CRASHED, NO_KERNEL, OUTCOMES, REFUSED, WRONG, official_feeds, sweep


def kind_of(reason):
    """A refusal without its node, names and numbers."""
    reason = re.sub(r"^.*can't go to opset \d+: ", "", reason)
    reason = re.sub(r"\w+ has no \S+ there", "the operator lacks the type there", reason)
    return re.sub(r"\b\d+\b", "N", re.sub(r'"[^"]*"', "X", reason))


def report(results):
    counts = defaultdict(Counter)
    for result in results:
        counts[result.step][result.outcome] += 1
    rows = [
        [
            step,
            count.total(),
            *map(count.__getitem__, OUTCOMES),
            f"{count[REFUSED] / count.total():.1%}",
        ]
        for step, count in counts.items()
    ]
    print_table(["step", "models", *OUTCOMES, "share refused"], rows)
    kinds = defaultdict(list)
    for result in results:
        if result.outcome in (REFUSED, NO_KERNEL):
            kernel = re.sub(r"(?s).*implementation for (\S+).*", r"no kernel for \1", result.reason)
            kinds[result.step.split()[0], kind_of(kernel)].append(result)
    rows = [
        [*kind, len(found), f"{found[0].model} ({found[0].step})"]
        for kind, found in sorted(kinds.items())
    ]
    print_table(["step", "reason", "count", "example"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="", help="a regular expression that the path must hold")
    parser.add_argument("--dirt", choices=DIRT, help="patch copies with such declarations")
    arguments = parser.parse_args()
    paths = sorted(arguments.corpus.rglob("*.onnx"))
    chosen = [path for path in paths if re.search(arguments.only, str(path))]
    dirty = partial(freed_and_dirty, arguments.dirt) if arguments.dirt else None
    results = list(sweep(chosen, official_feeds(), dirty))
    report(results)
    faults = [result for result in results if result.outcome in (WRONG, CRASHED)]
    for fault in faults:
        print(*fault, sep=": ", file=sys.stderr)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
