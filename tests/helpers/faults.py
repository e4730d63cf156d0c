"""Running the command line with a fault set up in its process."""

import os
import subprocess
import sys

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or file names")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def start(folder, *arguments, prelude="", **options):
    """The command line, in a process in which `prelude` has set up a fault."""
    script = f"import os, signal\n{prelude}\nfrom onnxtext.__main__ import main\nmain()"
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    return process.stderr.read(), process.wait()


def signal_at(call, count, name):
    return f"""
# A shell starts a background job with this signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
real, calls = os.{call}, []
def faulty(*arguments):
    calls.append(arguments)
    if len(calls) == {count}:
        signal.raise_signal(signal.{name})
    return real(*arguments)
os.{call} = faulty"""
