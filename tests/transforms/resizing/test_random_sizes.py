"""Random programs, exported at two sizes in which many dims coincide."""

import random
from math import prod

import numpy as np
import pytest
from size_oracle import assert_gives, model_of, step_for
from support import dims

import onnxtext


class Program:
    """Its choices depend on the seed alone, and its constants on the sizes too."""

    def __init__(self, seed, shape):
        self.random = random.Random(seed)
        self.axes = [[size] for size in shape]
        """The factors of each axis."""
        self.lines, self.constants, self.last = [], {}, "x"
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        for _ in range(6):
            self.random.choice(moves)(self.random.randrange(len(self.axes)))
        declared = f"float[{','.join(map(str, shape))}] x"
        body = " ".join([*self.lines, f"y = Identity({self.last})"])
        self.model = model_of(declared, body, **self.constants)

    @property
    def shape(self):
        return list(map(prod, self.axes))

    def add(self, operator, *constants, inputs=None):
        names = [f"c{len(self.constants) + at}" for at in range(len(constants))]
        self.constants |= dict(zip(names, constants, strict=True))
        reads = ", ".join([*(inputs or [self.last]), *names])
        self.last = f"v{len(self.lines)}"
        self.lines.append(f"{self.last} = {operator}({reads})")

    def reshape(self):
        target = self.shape
        if self.random.random() < 0.5:
            target[self.random.randrange(len(target))] = -1
        self.add("Reshape", target)

    def move_transpose(self, _):
        order = self.random.sample(range(len(self.axes)), len(self.axes))
        self.axes = [self.axes[at] for at in order]
        self.add(f"Transpose<perm={order}>")

    def move_merge(self, axis):
        self.axes[axis : axis + 2] = [[size for it in self.axes[axis : axis + 2] for size in it]]
        self.reshape()

    def move_regroup(self, _):
        factors, self.axes = [size for it in self.axes for size in it], [[]]
        for size in factors:
            self.axes += [[]] if self.axes[-1] and self.random.random() < 0.6 else []
            self.axes[-1].append(size)
        self.reshape()

    def move_mix(self, axis):
        self.add("CumSum", axis)

    def move_count(self, axis):
        factors = self.axes[axis]
        places = np.indices(factors)[self.random.randrange(len(factors))].astype("f")
        self.add("Add", places.reshape(-1, *[1] * (len(self.axes) - axis - 1)))

    def move_pad_and_trim(self, axis):
        pads = [int(at == axis) for at in range(len(self.axes))] * 2
        self.add("Pad", pads)
        self.add("CumSum", axis)
        self.add("Slice", [1], [self.shape[axis] + 1], [axis])

    def move_double_and_halve(self, axis):
        self.add(f"Concat<axis={axis}>", inputs=[self.last] * 2)
        self.add("CumSum", axis)
        self.add("Slice", [self.shape[axis]], [2 * self.shape[axis]], [axis])

    def move_tile(self, axis):
        self.add("Tile", [1 + (at == axis) for at in range(len(self.axes))])
        self.axes[axis].insert(0, 2)

    def move_sum_and_spread(self, axis):
        source = self.last
        self.add("ReduceSum", [axis])
        self.add("Expand", self.shape)
        self.add("Sub", inputs=[source, self.last])


CHANGES = [((4, 4), (2, 8)), ((4, 4), (6, 6)), ((4, 8), (8, 4)), ((6, 6), (6, 3)), ((8, 4), (5, 7))]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_takes_the_new_size_and_symbols(seed):
    old, new = (Program(seed, (1, 4, *sizes)).model for sizes in CHANGES[seed % len(CHANGES)])
    for shape in (dims(new.graph.input[0]), [1, 4, "H", "W"]):
        assert_gives(onnxtext.load(old).patch(step_for(shape)).to_bytes(), new)
