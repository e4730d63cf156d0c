"""Folding and float16 as people do them today: peer_computing.py PEER IN OUT [INPUT=1,128 ...]."""

import sys


def with_onnxslim(model, shapes):
    import onnxslim

    given = [f"{name}:{','.join(map(str, dims))}" for name, dims in shapes.items()]
    return onnxslim.slim(model, input_shapes=given)


def with_onnxsim(model, shapes):
    import onnxsim

    return onnxsim.simplify(model, overwrite_input_shapes=shapes)[0]


def with_onnxruntime(model):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(model, keep_io_types=True)


def with_onnxconverter(model):
    from onnxconverter_common.float16 import convert_float_to_float16

    return convert_float_to_float16(model, keep_io_types=True)


FOLDERS = {"onnxslim": with_onnxslim, "onnxsim": with_onnxsim}
CONVERTERS = {"onnxruntime": with_onnxruntime, "onnxconverter-common": with_onnxconverter}


def main(peer, source, target, *inputs):
    import onnx

    pairs = (given.split("=") for given in inputs)
    shapes = {name: list(map(int, dims.split(","))) for name, dims in pairs}
    model = onnx.load(source)
    onnx.save(FOLDERS[peer](model, shapes) if peer in FOLDERS else CONVERTERS[peer](model), target)


if __name__ == "__main__":
    main(*sys.argv[1:])
