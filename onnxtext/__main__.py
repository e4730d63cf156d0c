"""The `onnxtext` command."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from onnxtext import native


def main() -> NoReturn:
    # A command builds a few large structures and ends, so collecting would only cost time.
    gc.disable()
    # Nothing here multiplies matrices, and starting threads for that slows numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name, mode in (("stdin", "r"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        # Under PYTHONUNBUFFERED the standard buffer is a raw file, which may write only a part.
        sys.stdout = open(1, "w", encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
        native.preload()
        from onnxtext.cli import run

        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        status = 141
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2
    with suppress(OSError):
        sys.stderr.flush()
    # Taking those structures apart one by one would too.
    os._exit(status)


if __name__ == "__main__":
    main()
