"""Inputs such as a model's users would feed, made without any of onnxtext's code."""

import numpy as np
from faults import FLAG

TYPES = {"tensor(float)": "f", "tensor(float16)": "e", "tensor(int64)": "q", "tensor(int32)": "i"}


def realistic_feeds(model, session):
    random = np.random.default_rng(1)
    entries = [entry for entry in session.get_inputs() if entry.name != FLAG]
    tables = [t.dims[0] for t in model.graph.initializer if len(t.dims) > 1 and t.dims[0] > 2000]
    # A smaller table holds positions, or a toy vocabulary of 50 words or more.
    words = min(30000, max(tables, default=50))
    if any(entry.name.startswith("past") for entry in entries):
        return list(_generation(model, session, random, words))
    feeds = [{it.name: _sample(it, random, words, run) for it in entries} for run in range(4)]
    if len(entries) < len(session.get_inputs()):
        return [feed | {FLAG: np.array([flag])} for feed in feeds for flag in (True, False)]
    return feeds


def _sample(entry, random, words, run):
    free = [2, 12 * (run + 1)]
    shape = [d if isinstance(d, int) else free[min(at, 1)] for at, d in enumerate(entry.shape)]
    dtype = TYPES[entry.type]
    if "mask" in entry.name:
        return np.broadcast_to(np.arange(shape[-1]) < shape[-1] - run, shape).astype(dtype)
    if dtype in "qi":
        return random.integers(2 if "type" in entry.name else words, size=shape).astype(dtype)
    # Like pictures and sound, the samples differ in contrast and in each channel's mean.
    means = random.standard_normal(shape[:2] + [1] * (len(shape) - 2))
    return (random.standard_normal(shape) * (1 + run / 2) + means).astype(dtype)


def _generation(model, session, random, words):
    """A prompt, and then three steps, each with the cache that the one before gave."""
    entries, past, total = session.get_inputs(), {}, 0
    for cache in (entry for entry in entries if entry.name.startswith("past")):
        shape = [1, *(_cache_size(model, dim) for dim in cache.shape[1:])]
        past[cache.name] = random.standard_normal(shape)
    for count in (12, 1, 1, 1):
        total += count
        feed = past | {
            "input_ids": random.integers(words, size=(1, count)),
            "attention_mask": np.ones((1, total)),
            "position_ids": np.arange(total - count, total)[None],
        }
        yield (feed := {it.name: feed[it.name].astype(TYPES[it.type]) for it in entries})
        for output, array in zip(session.get_outputs(), session.run(None, feed), strict=True):
            names = (output.name.replace("present", stem) for stem in ("past_key_values", "past"))
            past |= {name: array for name in names if name in past}


def _cache_size(model, dim):
    """A cache of fixed length holds what an encoder gave, and a sliding one is a buffer."""
    if dim == "kv_cache_dim":
        return 2 * next(t.dims[1] for t in model.graph.initializer if "cos_cache" in t.name)
    return dim if isinstance(dim, int) else 32 if "sliding" in dim else 0
