import random
from functools import partial

import numpy as np
import pytest
import step_judge
from dirty_copies import DIRT, freed_and_dirty
from guarded_runtime import GuardedRuntime, RuntimeFailure
from support import build


@pytest.mark.parametrize("dirt", [None, *DIRT])
def test_a_sample_of_the_corpus_keeps_its_numbers(corpus, dirt):
    small = [path for path in corpus if path.stat().st_size < 2000]
    dirty = partial(freed_and_dirty, dirt) if dirt else None
    results = list(step_judge.sweep(random.Random(dirt or 0).sample(small, 40), {}, dirty))
    faults = [found for found in results if found.outcome in (step_judge.WRONG, step_judge.CRASHED)]
    assert not faults
    assert sum(found.outcome == step_judge.SAME for found in results) > len(results) / 2 > 100


def test_the_judge_sees_wrong_numbers_and_outlives_a_failure():
    model = build("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    feeds, patch = [np.float32([1, 2])], 'set_node { match { op_type: "Neg" } op_type: "Abs" }'
    with GuardedRuntime() as runtime:
        with pytest.raises(RuntimeFailure):
            runtime.run(b"no model", feeds)
        expected = runtime.run(model.SerializeToString(), feeds)
        assert step_judge.judge(runtime, model, patch, feeds, expected)[0] == step_judge.WRONG
