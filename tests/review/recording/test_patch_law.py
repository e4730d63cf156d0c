"""Patching A with the recording of A to B gives B, byte for byte."""

import random

import onnx
import pytest
from mutations import mutant, record, repacked
from recordings import assert_law, sample_model

import onnxtext


def variant(model, chance, edits):
    data = mutant(model, chance, edits).SerializeToString()
    packings = [lambda _: True, lambda _: chance.random() < 0.5]
    return repacked(data, chance.choice(packings)) if chance.random() < 0.2 else data


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_of_any_field(seed, tmp_path):
    chance = random.Random(seed)
    for _ in range(25):
        old = mutant(sample_model(), chance, chance.choice([0, 0, 5, 30]))
        new = variant(old, chance, chance.choice([1, 2, 6, 30]))
        assert_law(variant(old, chance, 0), new, tmp_path)
        text = onnxtext.loads(onnxtext.load(tmp_path / "old.onnx").text)
        spliced = text.patch(tmp_path / "edit.onnxpatch").text
        assert onnxtext.loads(spliced).to_bytes(check=False) == new


def test_a_model_that_starts_with_an_empty_field(tmp_path):
    model = sample_model()
    model.ClearField("ir_version")
    model.producer_name = ""
    assert_law(sample_model(), model, tmp_path)


def test_pairs_of_corpus_models(corpus, tmp_path):
    chance = random.Random(0)
    small = [path for path in corpus if path.stat().st_size < 20_000]
    for number in range(2000):
        index = chance.randrange(len(small) - 1)
        old = small[index].read_bytes()
        if number % 3 == 0:
            new = variant(onnx.load_from_string(old), chance, chance.choice([1, 3, 10]))
        else:
            new = (small[index + 1] if number % 3 == 1 else chance.choice(small)).read_bytes()
        assert_law(old, new, tmp_path)


def test_random_edits_of_a_real_model(real_model, tmp_path):
    chance = random.Random(0)
    model = onnx.load(real_model("minilm"))
    for edits in (1, 5, 50):
        new = mutant(model, chance, edits).SerializeToString()
        assert_law(real_model("minilm").read_bytes(), new, tmp_path)


def model_with_tensor(*records):
    tensor = record(1, 0, b"\xd8\x04") + b"".join(records)
    return record(1, 0, b"\x08") + record(7, 2, record(5, 2, tensor))


FLOAT, INT64, NAME = record(2, 0, b"\x01"), record(2, 0, b"\x07"), record(8, 2, b"w")
ONE = b"\x00\x00\x80\x3f"
STORAGES = [
    model_with_tensor(FLOAT, NAME, record(9, 2, ONE * 600)),
    model_with_tensor(FLOAT, NAME, record(9, 2, ONE * 600), record(14, 0, b"\x00")),
    model_with_tensor(FLOAT, record(4, 2, ONE * 600), NAME),
    model_with_tensor(FLOAT, record(4, 5, ONE) * 600, NAME),
    model_with_tensor(FLOAT, record(4, 2, ONE * 300) * 2, NAME),
    model_with_tensor(FLOAT, record(99, 0, b"\x01"), NAME, record(9, 2, ONE * 600)),
    model_with_tensor(INT64, record(7, 2, b"\x81\x01" * 600), NAME),
    model_with_tensor(INT64, NAME, record(9, 2, (129).to_bytes(8, "little") * 600)),
    model_with_tensor(record(2, 0, b"\x08"), record(6, 2, b"\xff") * 600, NAME),
    model_with_tensor(FLOAT, NAME),
]


@pytest.mark.parametrize("old", range(len(STORAGES)))
def test_every_change_of_storage(old, tmp_path):
    for new in STORAGES:
        assert_law(STORAGES[old], new, tmp_path)


def test_every_storage_survives_as_text():
    for model in STORAGES:
        assert onnxtext.loads(onnxtext.load(model).text).to_bytes(check=False) == model
