"""Verifies each optimised model of the zoo against its source, and any other against itself."""

import argparse
from collections import Counter
from pathlib import Path

import onnxtext


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    counts = Counter()
    for path in parser.parse_args().models:
        source = path.with_stem(path.stem.removesuffix("-slim").removesuffix("-ort"))
        report = onnxtext.verify(source, path)
        counts["itself" if source == path else "its source", report.verdict] += 1
        if not report:
            print(f"{path.name}: {report.verdict}: {report.diagnostics[0].message}", flush=True)
    for (other, verdict), count in sorted(counts.items()):
        print(f"against {other}: {count} {verdict}")


if __name__ == "__main__":
    main()
