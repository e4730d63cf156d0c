"""Folds each corpus model that onnxruntime runs: as it is, and with its inputs frozen.

Models of one node are also frozen with other attributes, data and opsets than the corpus has.
It fails if a result is wrong.
"""

import argparse
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import onnx
from fold_judge import FOLDED, LEFT, at_opset, can_freeze, judge_frozen, varied
from guarded_runtime import GuardedRuntime
from processes import print_table
from step_judge import SAME, WRONG, first_run, judge, official_feeds, random_feeds

OLDER_OPSETS = (7, 9, 10, 11, 12, 13, 17)


def results_for(runtime, model, candidates, variants):
    ran = first_run(runtime, model, *candidates, random_feeds(model.graph))
    if not ran:
        return
    yield "as it is", "", judge(runtime, model, "fold { }", *ran)
    if not can_freeze(model, feeds := ran[0]):
        return
    yield "inputs frozen", "", judge_frozen(runtime, model, feeds)
    for seed in variants if len(model.graph.node) == 1 else ():
        other, data = varied(model, feeds, f"{model.graph.name} {seed}")
        if seed % 2 and not other.graph.node[0].domain:
            other = at_opset(other, OLDER_OPSETS[(seed + len(model.graph.name)) % 7])
        yield "frozen and varied", f" {seed}", judge_frozen(runtime, other, data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="", help="a regular expression that the path must hold")
    parser.add_argument("--variants", type=int, default=4)
    arguments = parser.parse_args()
    known, counts, reasons = official_feeds(), defaultdict(Counter), defaultdict(list)
    with GuardedRuntime() as runtime:
        for path in sorted(arguments.corpus.rglob("*.onnx")):
            if not re.search(arguments.only, str(path)):
                continue
            name = path.parent.name if path.stem == "model" else path.stem
            model, candidates = onnx.load(path), [known[name]] if name in known else []
            for how, seed, result in results_for(
                runtime, model, candidates, range(arguments.variants)
            ):
                if result:
                    counts[how][result[0]] += 1
                    if result[0] not in (SAME, FOLDED, LEFT):
                        print(name + seed, how, *result, sep=": ", file=sys.stderr, flush=True)
                    elif result[0] == LEFT and how == "inputs frozen":
                        reasons[result[1]].append(name)
    outcomes = sorted({outcome for count in counts.values() for outcome in count} | {WRONG})
    rows = [[how, it.total(), *map(it.__getitem__, outcomes)] for how, it in counts.items()]
    print_table(["Model", "Runs", *outcomes], rows)
    rows = [[reason, len(names), names[0]] for reason, names in reasons.items()]
    print_table(["Left with frozen inputs, because", "Models", "Example"], rows)
    sys.exit(any(count[WRONG] for count in counts.values()))


if __name__ == "__main__":
    main()
