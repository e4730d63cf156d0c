"""How often the merge of two random steps conflicts, and whether a clean one is ever wrong.

Run: PYTHONPATH=tests/helpers python benchmarks/merge_sweep.py [PAIRS]
"""

import io
import os
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stderr

from merge_judge import judge
from processes import print_table

KINDS = ("merged", "conflict", "wrong")


def main(pairs=2000):
    counts = Counter()
    for seed in range(pairs):
        with redirect_stderr(io.StringIO()):
            outcome = judge(seed)
        counts[outcome.commute, outcome.kind] += 1
        if outcome.kind == "wrong":
            print(seed, *outcome.steps, sep="\n", flush=True)
    labels = {True: "Give the same numbers in both orders", False: "Do not"}
    rows = [[label, *(counts[key, kind] for kind in KINDS)] for key, label in labels.items()]
    print_table(["Pairs of steps that", "Merged right", "Conflict", "Merged wrongly"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*map(int, sys.argv[1:]))
        os.chdir(os.pardir)
