"""Timing whole processes side by side."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ONNXTEXT = Path(sys.executable).with_name("onnxtext")

# pip compiles what it installs, the peers included, but not an editable checkout.
compileall.compile_dir(Path(__file__).parent.parent / "onnxtext", quiet=1)
# uv compiles nothing, which the warm-up round makes good.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A child's peak memory starts at its parent's, so a small process does the spawning.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - start, usage.ru_maxrss, file=report)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def measure(*command, status=0):
    """The time and peak memory of one run, which must end with this exit status."""
    with tempfile.NamedTemporaryFile("r") as report:
        launcher = [sys.executable, "-IS", "-c", _LAUNCHER, report.name, *map(str, command)]
        result = subprocess.run(launcher, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if result.returncode != status:
            raise SystemExit(f"{command} ended with {result.returncode}:\n{result.stderr.decode()}")
        seconds, peak = map(float, report.read().split())
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def medians(contenders, rounds=5, warm_up=1):
    """The median cost of each named function. They take turns, so that drift hits all alike."""
    costs = {name: [] for name in contenders}
    for _ in range(warm_up + rounds):
        for name, contender in contenders.items():
            # The writes of one contender must not be flushed in the next one's time.
            os.sync()
            time.sleep(0.05)
            costs[name].append(contender())
    return {
        name: Cost(*map(statistics.median, zip(*runs[warm_up:], strict=True)))
        for name, runs in costs.items()
    }


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
