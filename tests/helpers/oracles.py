"""Real protoc, as the judge of text."""

import os
import subprocess
import sys
import tempfile
from unittest import SkipTest

from grpc_tools import protoc as grpc_protoc
from support import ROOT


def protoc(mode, data, message="onnx.ModelProto"):
    """protoc's output, or None if it refuses. It runs in this process, which is far quicker."""
    if sys.platform == "win32":
        raise SkipTest("there protoc has its own standard streams, which can't be redirected")
    arguments = ["protoc", f"-I{ROOT}", f"--{mode}={message}", "onnx.proto"]
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as target:
        source.write(data)
        source.seek(0)
        saved = [os.dup(0), os.dup(1)]
        try:
            os.dup2(source.fileno(), 0)
            os.dup2(target.fileno(), 1)
            status = grpc_protoc.main(arguments)
        finally:
            for number, descriptor in enumerate(saved):
                os.dup2(descriptor, number)
                os.close(descriptor)
        target.seek(0)
        return None if status else target.read()


def protoc_process(*arguments, input):
    command = [sys.executable, "-m", "grpc_tools.protoc", *arguments]
    output = subprocess.run(command, input=input, cwd=ROOT, capture_output=True, check=True).stdout
    # On Windows, protoc ends the lines of a text in CRLF.
    is_text = any(argument.startswith("--decode") for argument in arguments)
    return output.replace(b"\r\n", b"\n") if is_text else output
