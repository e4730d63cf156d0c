"""Progress, which appears only on a terminal and only if the work is long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import click

from onnxtext.codec.weights import storage
from onnxtext.codec.weights.handles import Embedded
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Error

_PATIENCE = 0.5


@contextmanager
def showing_progress(label: str, *skeletons: Skeleton, passes: int = 1) -> Iterator[None]:
    """`passes` says how often the work goes over the models' weights, at most."""
    if not sys.stderr.isatty():
        yield
        return
    bar = click.progressbar(
        length=passes * sum(map(_size, skeletons)), label=label, file=sys.stderr
    )
    start, unshown, is_open = time.monotonic(), 0, False

    def advance(size: int) -> None:
        nonlocal unshown, is_open
        unshown += size
        if not is_open and time.monotonic() - start > _PATIENCE:
            is_open = True
            stack.enter_context(bar)
        if is_open:
            bar.update(unshown)
            unshown = 0

    with ExitStack() as stack:
        storage.observers.append(advance)
        stack.callback(storage.observers.remove, advance)
        yield
        if is_open:
            bar.update(bar.length or 0)


@contextmanager
def showing_stages() -> Iterator[Callable[[str], None]]:
    """Gives a function that takes what begins next. One line shows it, until the end."""
    start, width = time.monotonic(), 0

    def show(stage: str) -> None:
        nonlocal width
        if sys.stderr.isatty() and time.monotonic() - start > _PATIENCE:
            click.echo(f"\r{stage:{width}}", nl=False, err=True)
            width = len(stage)

    try:
        yield show
    finally:
        if width:
            click.echo(f"\r{'':{width}}\r", nl=False, err=True)


def _size(skeleton: Skeleton) -> int:
    total = 0
    for weight in {weight for _, weight in skeleton.weighty_tensors()}:
        # The work itself reports a missing file, if it needs it.
        with suppress(Error):
            total += weight.extent[1] if isinstance(weight, Embedded) else weight.size
    return total
