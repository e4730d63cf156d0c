"""Single nodes of onnxruntime's operators, with random shapes and options. Most of them run."""

import numpy as np
from onnx import helper, numpy_helper
from random_nodes import RandomNode

SCALE, ZERO = np.float32(0.5), np.uint8(3)
COPIES = ("MemcpyFromHost", "MemcpyToHost")
IN_ONNX_DOMAIN = ("SimplifiedLayerNormalization", "LayerNormalization", *COPIES)


class Fed(np.ndarray):
    """An operand that is an input of the model. The others are constants."""


class RuntimeNode:
    """Each `make_` method gives an operator, its operands by slot, and its attributes."""

    pick, some, window = RandomNode.pick, RandomNode.some, RandomNode.window

    def __init__(self, seed, batch=None):
        self.random = RandomNode(seed).random
        self.numbers = np.random.default_rng(seed)
        self.batch, self.length = batch or self.pick(1, 2, 3), self.pick(1, 4, 5)
        self.tokens = (self.batch, self.length)
        self.outputs = ["y"]

    def model_and_feeds(self, kind):
        op_type, operands, attributes = getattr(self, f"make_{kind}")()
        names = ["" if it is None else f"x{slot}" for slot, it in enumerate(operands)]
        given = {name: it for name, it in zip(names, operands, strict=True) if name}
        fed = {name: np.asarray(it) for name, it in given.items() if isinstance(it, Fed)}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
            for name, it in fed.items()
        ]
        tensors = [
            numpy_helper.from_array(np.asarray(it), name)
            for name, it in given.items()
            if name not in fed
        ]
        while not names[-1]:
            names.pop()
        domain = "" if op_type in IN_ONNX_DOMAIN else "com.microsoft"
        node = helper.make_node(op_type, names, self.outputs, "node", None, domain, **attributes)
        graph = helper.make_graph([node], "g", inputs, [], tensors)
        imports = [helper.make_opsetid("", 16), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), [*fed.values()]

    def table(self, *shape, dtype="f"):
        if dtype == "f":
            return np.asarray(self.numbers.standard_normal(shape), "f")
        return np.asarray(self.numbers.integers(0, 3, shape), dtype)

    def fed(self, *shape, dtype="f"):
        return self.table(*shape, dtype=dtype).view(Fed)

    def maybe(self, operand):
        return self.pick(None, operand)

    def rows(self, *last):
        return (self.batch, *self.some(self.pick(0, 1, 1, 2), 1, 4), *last)

    def score_bias(self, heads, seen):
        make, batch = self.pick((self.fed, self.batch), (self.table, 1))
        return self.maybe(make(batch, self.pick(1, heads), self.length, seen))

    def make_group_query(self):
        shared, group, past = self.pick(1, 2), self.pick(1, 2), self.pick(0, 3, 3)
        if past and self.batch > 1:
            self.length, self.tokens = 1, (self.batch, 1)
        heads, seen = shared * group, past + self.length
        data = self.pick(
            [self.fed(*self.tokens, 16 * (heads + 2 * shared)), None, None],
            [self.fed(*self.tokens, 16 * count) for count in (heads, shared, shared)],
        )
        room = self.pick(past, seen + 2)
        cache = [self.fed(self.batch, shared, room, 16) if room else None for _ in "kv"]
        lengths = [np.full(self.batch, seen - 1, "i"), np.int32(seen)]
        turns = self.pick(0, 1)
        rotary = [self.table(16, 8) if turns else None for _ in "cs"]
        places = self.maybe(self.fed(*self.tokens, dtype="q")) if turns and past else None
        extras = [places, self.score_bias(heads, seen), self.maybe(self.table(heads))]
        self.outputs = ["y", "k", "v"]
        attributes = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": turns}
        return "GroupQueryAttention", [*data, *cache, *lengths, *rotary, *extras], attributes

    def make_multi_head(self):
        heads, keys, past = self.pick(1, 2), self.pick(self.length, 3), self.pick(0, 2)
        query, size = self.fed(*self.tokens, 4 * heads), 4 if past else self.pick(4, 6)
        if self.pick(0, 0, 1):
            data = [self.fed(self.batch, heads, keys, 4) for _ in "kv"]
            return "MultiHeadAttention", [query, *data], {"num_heads": heads}
        data = [self.fed(self.batch, keys, heads * it) for it in (4, size)]
        cache = [self.fed(self.batch, heads, past, it) if past else None for it in (4, size)]
        mask = self.fed(*self.pick([self.batch], [self.batch, past + keys]), dtype="i")
        extras = [self.maybe(self.table(heads * (8 + size))), self.maybe(mask)]
        self.outputs = ["y", "k", "v"][: 3 if past else self.pick(1, 3)]
        operands = [query, *data, *extras, self.score_bias(heads, past + keys), *cache]
        return "MultiHeadAttention", operands, {"num_heads": heads}

    def make_one_step(self):
        data = [self.fed(self.batch, 1, 8) for _ in "qkv"]
        cache = [self.fed(self.batch, 2, 6, 4) for _ in "kv"]
        self.outputs = ["y", "k", "v"]
        operands = [*data, None, None, *cache, np.int32([2])]
        attributes = {"num_heads": 2, "past_present_share_buffer": 1}
        return "DecoderMaskedMultiHeadAttention", operands, attributes

    def mask_and_cache(self, heads):
        past, batch = self.pick(0, 0, 2), self.batch
        seen = past + self.length
        shape = self.pick([batch], [2 * batch], [batch, seen], [batch, self.length, seen])
        self.outputs = ["y", "present"][: 2 if past else self.pick(1, 2)]
        cache = self.fed(2, batch, heads, past, 4) if past else None
        return self.maybe(self.fed(*shape, dtype="i")), cache

    def make_attention(self):
        heads = self.pick(1, 2)
        mask, cache = self.mask_and_cache(heads)
        is_even = len(self.outputs) > 1 or self.pick(0, 1)
        sizes = [4 * heads, 4 * heads, (4 if is_even else 6) * heads]
        weights = [self.table(5, sum(sizes)), self.table(sum(sizes))]
        bias = self.score_bias(heads, self.length) if cache is None else None
        attributes = {"num_heads": heads} | ({} if is_even else {"qkv_hidden_sizes": sizes})
        return "Attention", [self.fed(*self.tokens, 5), *weights, mask, cache, bias], attributes

    def make_quantized_attention(self):
        mask, cache = self.mask_and_cache(2)
        weights = [self.table(5, 24, dtype="B"), self.table(24)]
        scales = [SCALE, self.pick(SCALE, self.table(24))]
        data = self.fed(*self.tokens, 5, dtype="B")
        return "QAttention", [data, *weights, *scales, mask, ZERO, None, cache], {"num_heads": 2}

    def make_rotary(self):
        shape = self.pick((*self.tokens, 16), (self.batch, 2, self.length, 8))
        turned = self.pick(8, 4)
        attributes = {"num_heads": 2, "rotary_embedding_dim": 4} if turned == 4 else {}
        tables = [self.table(9, turned // 2) for _ in "cs"]
        if self.pick(0, 0, 1):
            places = self.fed(3, *self.tokens, dtype="q")
            attributes |= {"num_heads": 2, "mrope_section": [turned // 2 - 1, 1, 0]}
            return "MRotaryEmbedding", [self.fed(*shape), places, *tables], attributes
        places = self.pick(self.fed, self.table)(*self.tokens, dtype="q")
        operands = [self.fed(*shape), self.pick(places, np.int64([1])), *tables]
        return "RotaryEmbedding", operands, attributes

    def make_norm(self):
        shape, count = self.rows(3, 4), self.pick(1, 2)
        op_type, vectors = self.pick(("SimplifiedLayerNormalization", 1), ("LayerNormalization", 2))
        scales = [self.table(*shape[-count:]) for _ in range(vectors)]
        return op_type, [self.fed(*shape), *scales], {"axis": self.pick(0, len(shape)) - count}

    def make_skip_norm(self):
        shape = self.pick((*self.tokens, 4), (self.batch, 4))
        skip = self.pick(self.fed(*shape), self.table(*shape[-2:]), self.table(*shape))
        kind, vectors = self.pick(("", 3), ("Simplified", 2))
        scales = [self.table(4) for _ in range(self.random.randint(1, vectors))]
        self.outputs = self.pick(["y"], ["y", "", "", "sum"])
        return f"Skip{kind}LayerNormalization", [self.fed(*shape), skip, *scales], {}

    def make_embedding(self):
        ids, kinds, mask = (self.fed(*self.tokens, dtype="i") for _ in range(3))
        dtype, kinds = self.pick("f", "B"), self.maybe(kinds)
        words, places, segments = (self.table(count, 4, dtype=dtype) for count in (7, 8, 3))
        tables = [words, places, None if kinds is None else segments]
        tables += [self.table(4, dtype=dtype) for _ in "gb"]
        operands, self.outputs = [ids, kinds, *tables, self.maybe(mask)], ["y", "lengths"]
        if dtype == "f":
            self.outputs += self.pick([], ["sum"])
            places = self.table(1, self.length, dtype="i")
            return "EmbedLayerNormalization", [*operands, self.maybe(places)], {}
        operands += [None if it is None else each for each in (SCALE, ZERO) for it in tables]
        return "QEmbedLayerNormalization", operands, {}

    def make_activation(self):
        shape = self.rows(4)
        op_type, operands = self.pick(
            *((name, []) for name in ("Gelu", "QuickGelu", "FastGelu")),
            *((name, [self.table(4)]) for name in ("BiasGelu", "FastGelu")),
            ("GatedRMSNorm", [self.table(self.pick(2, 4)), self.fed(*shape)]),
            ("GatedAdd", [self.fed(*shape), self.fed(*shape[:-1], 1)]),
        )
        return op_type, [self.fed(*shape), *operands], {}

    def make_fused_product(self):
        flags = {name: self.pick(0, 0, 1) for name in ("transA", "transB")}
        left, right = ([2, 3], [3, 2])[flags["transA"]], ([3, 4], [4, 3])[flags["transB"]]
        if self.pick(0, 0, 1):
            left[flags["transA"]] = self.batch
            operands = [self.fed(*left), self.table(*right), self.maybe(self.table(4))]
            return "FusedGemm", operands, flags | {"activation": "Relu"}
        if self.pick(0, 1):
            op_type, others = self.pick("FusedMatMul", "TransposeMatMul"), self.pick([], [1])
            return op_type, [self.fed(*self.rows(*left)), self.table(*others, *right)], flags
        for side, shape in zip("AB", (left, right), strict=True):
            flags[f"transBatch{side}"] = self.pick(0, 1)
            shape.insert(flags[f"transBatch{side}"], self.batch)
        return "FusedMatMul", [self.fed(*left), self.fed(*right)], flags

    def make_convolution(self):
        last, window = self.pick(0, 1), self.window(2)
        if self.pick(0, 1):
            operands = [self.fed(self.batch, 2, 7, 6), self.table(3, 2, 2, 3), self.table(3)]
            return "FusedConv", operands, window | {"activation": "Relu"}
        data = self.fed(self.batch, *([7, 6, 2] if last else [2, 7, 6]), dtype="B")
        operands = [data, SCALE, ZERO, self.table(3, 2, 2, 3, dtype="B"), SCALE, ZERO, SCALE, ZERO]
        bias = self.maybe(self.table(3, dtype="i"))
        return "QLinearConv", [*operands, bias], window | {"channels_last": last}

    def make_experts(self):
        shape = self.pick((*self.tokens, 16), (self.batch, 16))
        data = [self.fed(*shape), self.fed(int(np.prod(shape[:-1])), 3)]
        biases = [self.maybe(self.table(3, size)) for size in (64, 16)]
        attributes = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1}
        if self.pick(0, 1):
            up, down = self.table(3, 64, 16), self.table(3, 16, 32)
            return "MoE", [*data, up, biases[0], down, biases[1]], attributes
        bits = self.pick(4, 8)
        up, down = self.table(3, 64, 2 * bits, dtype="B"), self.table(3, 16, 4 * bits, dtype="B")
        operands = [*data, up, self.table(3, 64), biases[0], down, self.table(3, 16), biases[1]]
        return "QMoE", operands, attributes | {"expert_weight_bits": bits}

    def make_blockwise_product(self):
        inner, bits, size = self.pick(16, 40, 64), self.pick(2, 4, 4, 8), self.pick(16, 32)
        blocks, data = -(-inner // size), self.fed(*self.rows(inner))
        attributes = {"K": inner, "N": 4, "block_size": size}
        if self.pick(0, 0, 0, 1):
            weights = [self.table(2 * inner, dtype="B"), self.table(-(-4 * inner // size))]
            return "MatMulBnb4", [data, *weights], attributes | {"quant_type": 1}
        weights = self.table(4, blocks, size * bits // 8, dtype="B")
        scales = self.table(*self.pick([4, blocks], [4 * blocks]))
        zeros = self.maybe(self.table(4, -(-blocks * bits // 8), dtype="B"))
        operands = [data, weights, scales, zeros, None, self.maybe(self.table(4))]
        return "MatMulNBits", operands, attributes | {"bits": bits}

    def make_integer_product(self):
        shape, weights, columns = self.rows(3), self.table(3, 4, dtype="B"), self.pick([], [4])
        scale, zero = self.table(*columns), self.table(*columns, dtype="B")
        data, bias = self.fed(*shape, dtype="B"), self.maybe(self.table(4))
        general = [self.fed(self.batch, 3, dtype="B"), SCALE, ZERO, weights, scale, zero]
        general += [self.maybe(self.table(4, dtype="i")), *self.pick([], [SCALE, ZERO])]
        return self.pick(
            ("MatMulIntegerToFloat", [data, weights, SCALE, scale, ZERO, zero, bias], {}),
            ("DynamicQuantizeMatMul", [self.fed(*shape), weights, scale, zero, bias], {}),
            ("MatMulInteger16", [self.fed(*shape, dtype="h"), weights.astype("h")], {}),
            ("QGemm", general, {}),
        )

    def make_table(self):
        bits = self.pick(4, 8)
        operands = [self.table(5, 4 * bits, dtype="B"), self.fed(*self.rows(), dtype="q")]
        attributes = {"bits": bits, "block_size": 16}
        return "GatherBlockQuantized", [*operands, self.table(5, 2)], attributes

    def make_lstm(self):
        ways, self.outputs = self.pick(1, 2), ["y", "h", "c"]
        weights = [self.table(ways, size, 8, dtype="B") for size in (3, 2)]
        states = [self.maybe(self.fed(ways, self.batch, 2)) for _ in "hc"]
        scales = [self.table(ways), self.table(ways, dtype="B")] * 2
        data, bias = self.fed(self.length, self.batch, 3), self.maybe(self.table(ways, 16))
        attributes = {"hidden_size": 2, "direction": "forward" if ways == 1 else "bidirectional"}
        return (
            "DynamicQuantizeLSTM",
            [data, *weights, bias, None, *states, None, *scales],
            attributes,
        )

    def make_quantized_elementwise(self):
        shape, pair = self.rows(2, 3), [SCALE, ZERO]
        first = [self.fed(*shape, dtype="B"), *pair]
        same = [self.fed(*shape, dtype="B"), *pair]
        second = self.pick(same, [self.table(*self.pick([3], [2, 1], []), dtype="B"), *pair])
        axis = {"axis": self.random.randint(-len(shape), len(shape) - 1)}
        scales = self.pick((pair, {}), ([self.table(3), self.table(3, dtype="B")], {"axis": -1}))
        return self.pick(
            (self.pick("QLinearAdd", "QLinearMul"), [*first, *second, *pair], {}),
            (self.pick("QLinearSigmoid", "QLinearLeakyRelu"), [*first, SCALE / 99, ZERO], {}),
            ("QLinearWhere", [self.fed(*shape, dtype="?"), *first, *second, *pair], {}),
            ("QLinearConcat", [*pair, *first, *same], axis),
            ("QLinearSoftmax", [*first, SCALE / 99, ZERO], axis | {"opset": self.pick(11, 13)}),
            ("DequantizeLinear", [first[0], *scales[0]], scales[1]),
            ("QuantizeLinear", [self.fed(*shape), *scales[0]], scales[1]),
        )

    def make_pool(self):
        data = self.fed(self.batch, *self.some(3, 7, 10), dtype="B")
        window = self.window(2) | {"kernel_shape": self.some(2, 2, 3), "ceil_mode": self.pick(0, 1)}
        plain = {name: value for name, value in window.items() if name != "dilations"}
        operands, layout = [data, SCALE, ZERO, SCALE / 9, ZERO], {"channels_last": self.pick(0, 1)}
        return self.pick(
            ("QLinearAveragePool", operands, plain | layout),
            ("QLinearGlobalAveragePool", operands, layout),
            ("NhwcMaxPool", [data], window),
        )

    def make_causal_convolution(self):
        taps, spacing, self.outputs = self.pick(2, 3), self.pick(1, 2), ["y", "state"]
        weights, bias = self.table(4, 1, taps), self.maybe(self.table(4))
        state = self.fed(self.batch, 4, (taps - 1) * spacing)
        starts = np.arange(self.batch + 1, dtype="i") * self.length
        packed = [self.fed(self.batch * self.length, 4), weights, starts, bias, state]
        plain = [self.fed(self.batch, 4, self.length), weights, bias, self.maybe(state)]
        op_type, operands = self.pick(("", plain), ("", plain), ("Varlen", packed))
        return f"{op_type}CausalConvWithState", operands, {"dilation": spacing}

    def make_linear_attention(self):
        heads, shared, self.outputs = self.pick(1, 2, 4), self.pick(1, 2), ["y", "state"]
        gates, kind = [self.fed(*self.tokens, shared) for _ in "db"], self.pick(0, 1, 2, 3)
        if kind == 0:
            vectors = [self.table(shared), self.table(shared)]
            return "LinearAttentionGate", [gates[0], *vectors, gates[1]], {}
        if kind == 1:
            data = [self.fed(*self.tokens, it) for it in (4 * heads, 4 * shared, 3 * shared)]
            state = self.maybe(self.fed(self.batch, shared, 4, 3))
            attributes = {"q_num_heads": heads, "kv_num_heads": shared}
            return "LinearAttention", [*data, state, *gates], attributes
        data = self.pick(
            [self.fed(*self.tokens, *it) for it in ([1, 4], [1, 4], [shared, 3])],
            [self.fed(*self.tokens, 8 + 3 * shared), None, None],
        )
        return "GatedDeltaNet", [*data, None, *gates, self.fed(self.batch, shared, 3, 4)], {}

    def make_for_accelerators(self):
        """These need an accelerator or shared buffers, so onnxruntime can only infer for them."""
        image, vector, rows = self.fed(self.batch, 5, 6, 4), self.table(4), (*self.tokens, 4)
        groups, weights = {"groups": 2, "activation": 0}, self.table(4, 3)
        half = self.fed(*self.tokens, 16).astype("e")
        eighths = self.table(3, 16).astype(helper.tensor_dtype_to_np_dtype(17))
        pages = [self.fed(3, 16, 1, 8).astype("e") for _ in "kv"]
        places = [self.fed(*shape, dtype="i") for shape in ([3], [2], [2, 1])]
        paged = [self.fed(5, 32).astype("e"), None, None, *pages, *places]
        nibbles = [self.table(3, size, dtype="B") for size in (8, 1)]
        lengths = [np.int64(3), np.int64(5)]
        sparse = [self.fed(*self.tokens, 16 * count) for count in (2, 1, 1)]
        sparse += [self.fed(self.batch, 1, 16, 16) for _ in "kv"]
        sparse += [self.fed(*shape, dtype="i") for shape in ([1, 2], [1, 1], [], [self.batch])]
        window = self.window(2) | {"kernel_shape": [2, 2]}
        heads = {"num_heads": 2, "kv_num_heads": 1}
        found = self.pick(
            ("SparseAttention", sparse, heads | {"sparse_block_size": 16}),
            ("GroupNorm", [image, vector, vector], groups),
            ("SkipGroupNorm", [image, vector, vector, image], groups),
            (self.pick(*COPIES), [image], {}),
            ("BiasAdd", [self.fed(*rows), vector, self.fed(*rows)], {}),
            ("BiasSplitGelu", [self.fed(*rows), vector], {}),
            ("GemmFastGelu", [self.fed(*rows), weights], {}),
            ("FusedMatMulActivation", [self.fed(*rows), weights], {"activation": "Relu"}),
            ("NhwcConv", [image, self.table(3, 2, 2, 4)], window),
            ("RelativePositionBias", [self.fed(8, 2), *lengths], {"max_distance": 9}),
            ("PagedAttention", paged, heads),
            ("MatMulBlockQuantizedFp4Weight", [half, *nibbles, SCALE], {}),
            ("MatMulBlockQuantizedFp8Weight", [half, eighths, self.table(3, 1)], {}),
        )
        self.outputs += ["k", "v"] if found[0] == "SparseAttention" else []
        return found


KINDS = [name.removeprefix("make_") for name in vars(RuntimeNode) if name.startswith("make_")]
KINDS.remove("for_accelerators")
