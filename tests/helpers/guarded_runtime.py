"""onnxruntime in a process of its own, so that its crashes and hangs are only failures."""

import multiprocessing
from contextlib import suppress

from support import require_runtime

PATIENCE_SECONDS = 120


class RuntimeFailure(Exception):
    pass


class GuardedRuntime:
    def __init__(self):
        self._process = self._pipe = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def run(self, model, feeds):
        """The outputs of a serialized model. `feeds` go to its required inputs by position."""
        if self._process is None:
            require_runtime()
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        answer = None
        with suppress(EOFError, OSError):
            self._pipe.send((model, feeds))
            answer = self._pipe.recv() if self._pipe.poll(PATIENCE_SECONDS) else None
        if answer is None:
            self._stop()
            raise RuntimeFailure("onnxruntime crashed or hung")
        if isinstance(answer, str):
            raise RuntimeFailure(answer)
        return answer

    def _stop(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve(pipe):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    while True:
        model, feeds = pipe.recv()
        try:
            onnxruntime.set_seed(0)
            session = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
            names = [value.name for value in session.get_inputs()]
            pipe.send(session.run(None, dict(zip(names, feeds, strict=True))))
        except Exception as error:
            pipe.send(str(error))
