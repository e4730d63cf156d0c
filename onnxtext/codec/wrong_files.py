"""Naming what a file is when it is no model, or what has happened to it."""

from __future__ import annotations

import codecs
import json
from dataclasses import replace

from onnxtext.codec.binary.reader import NOT_A_MODEL
from onnxtext.codec.file_kinds import EMPTY_FILE, EMPTY_HINT, OTHER_SYNTAX, top_level_fields
from onnxtext.codec.schema import DELIMITED, MODEL, VARINT
from onnxtext.codec.weights.storage import Storage
from onnxtext.diagnostics import Code, Diagnostic, printable, quoted
from onnxtext.possessive import re

LFS_POINTER = Code(
    "lfs-pointer", "The file is a Git LFS pointer, not the model that it stands for."
)
WEB_PAGE = Code("web-page", "The file is a web page or a server's answer, saved as a model.")
WRONG_FORM = Code("wrong-form", "A binary model is given as text, or a text as a binary model.")
OTHER_FORMAT = Code("other-format", "The file is in another format than ONNX.")
MANGLED = Code("mangled", "A binary model was treated as text on its way, which ruined it.")
TRUNCATED = Code("truncated", "A binary model lacks its end.")

_HEAD = 1 << 14
_UNPACK = "unpack it first"
_SIGNATURES = [
    (
        rb"PK\x03\x04.{26}[^\0]{0,200}\.pkl",
        "a PyTorch checkpoint",
        "load it in PyTorch and export it with torch.onnx.export",
    ),
    (rb"PK\x03\x04", "a zip archive", "if it holds an .onnx file, unpack that"),
    (rb"\x1f\x8b\x08", "compressed with gzip", _UNPACK),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "compressed", _UNPACK),
    (rb".{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (
        rb'.{4}\0{4}\{\s*"',
        "a safetensors file, with weights but no graph",
        "export the model that they belong to as ONNX",
    ),
    (
        rb"\x80[\x02-\x05][\x8a\x95c}\](]",
        "a Python pickle",
        "export the model as ONNX from the framework that saved it",
    ),
    (rb"GGUF", "a GGUF model", "look for an ONNX export of the same model"),
    (rb"\x89HDF", "an HDF5 file, as Keras saves", "convert it with tf2onnx"),
    (rb".{4}TFL3", "a TensorFlow Lite model", "convert it with tf2onnx"),
    (rb".{4}ORTM", "in onnxruntime's .ort format", "use the .onnx file that it was made from"),
    (rb"\x93NUMPY", "a NumPy array", "name the model instead"),
]
_LFS = re.compile(r"version https://(?:git-lfs|hawser)\.github\.com/spec/")
_MARKUP = re.compile(r"<(?:!doctype|html|head|body|\?xml|!--|script|meta|title)", re.IGNORECASE)
_TITLE = re.compile(r"<(?:title|message)>\s*([^<]{1,100})<", re.IGNORECASE)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")
_FIELD = re.compile(rf"(?:\s|#.*)*+(?:{'|'.join(MODEL.by_name)})\s*[:{{<]")
_AS_BINARY = "copy or download the original again as a binary file"
_NO_REDIRECT = "make it again without a shell redirect, with -o FILE; PowerShell's > re-encodes"


def identify(storage: Storage, name: str, *, as_text: bool) -> Diagnostic | None:
    """Why a file can't be a model in the form that is asked for, if its start shows that."""
    head = storage.read(0, _HEAD)
    text = head.decode(json.detect_encoding(head), "replace")
    # A stray control character in a text is just a slip, and its comments may be in any encoding.
    oddities = len(_CONTROL.findall(text)) + (0 if as_text else text.count("\ufffd") // 10)
    if not as_text and head[1:2] == b"\0":
        # A binary that starts with an empty field decodes as UTF-16, but not to Latin letters.
        oddities += sum(char > "\xff" for char in text) // 10
    is_text = not text.startswith("\b") and oddities * 50 <= len(text)
    found = _other_format(head)
    if not found and is_text:
        found = _identify_text(text.lstrip(), storage.size <= _HEAD, as_text=as_text)
    elif not found:
        found = _identify_binary(storage, head, text, as_text=as_text)
    return found and replace(found, file=name)


def explain_damage(storage: Storage, refusal: Diagnostic) -> Diagnostic:
    """The cause of a binary that protobuf can't read."""
    head = storage.read(0, _HEAD)
    found = _mangling(head) if _starts_as_model(storage) else None
    if found:
        return replace(found, file=refusal.file)
    shortfall = re.search(r"truncated(.*)|ends within", refusal.message)
    zeros = storage.size >= 64 and not any(storage.read(storage.size - 64, 64))
    if _starts_as_model(storage) and (shortfall or zeros):
        message = f"the model is cut short{shortfall[1] or ''}" if shortfall else ""
        message = message or "the model ends in zeros, as an unfinished download does"
        hint = "download or copy it again, and compare its size with the original's"
        return TRUNCATED(message, file=refusal.file, hint=hint)
    if shortfall or not _starts_as_model(storage):
        message = "not an ONNX model: it does not start as one"
        hint = "if it holds a model's external data, name the .onnx file that refers to it"
        return NOT_A_MODEL(message, file=refusal.file, hint=hint)
    return replace(refusal, hint="download, copy or export it again")


def _other_format(head: bytes) -> Diagnostic | None:
    for signature, what, hint in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return OTHER_FORMAT(f"not an ONNX model: the file is {what}", hint=hint)
    return None


def _identify_text(text: str, is_whole: bool, *, as_text: bool) -> Diagnostic | None:
    if not text and is_whole:
        return EMPTY_FILE("the file is empty but for blank space", hint=EMPTY_HINT)
    if _LFS.match(text):
        hint = "fetch them with: git lfs install && git lfs pull"
        return LFS_POINTER("the file is a Git LFS pointer, without its contents", hint=hint)
    if _MARKUP.match(text):
        title = _TITLE.search(text)
        message = "the file is a web page, not a model" + (f": {quoted(title[1])}" if title else "")
        hint = "download the raw file (on Hugging Face, /resolve/ in place of /blob/), "
        return WEB_PAGE(message, hint=hint + "and sign in if it is not public")
    if re.match(r'\{\s*"(?:irVersion|ir_version|graph)"', text):
        hint = 'convert it: onnx.save(onnx.load(path, format="json"), "model.onnx")'
        return OTHER_FORMAT("the file is a model in JSON, not in protobuf", hint=hint)
    if re.match(r'\{\s*"', text):
        message = f"not an ONNX model: the file is JSON, and starts {_first_words(text)}"
        return OTHER_FORMAT(message, hint="if it was downloaded, this is the server's answer")
    if re.match(r"<\s*ir_version\s*:[^{]*>[^{]*=>", text):
        hint = 'convert it: onnx.save(onnx.load(path, format="onnxtxt"), "model.onnx")'
        return OTHER_SYNTAX("the file is in ONNX's other text syntax, not protobuf", hint=hint)
    if as_text:
        return None
    if _FIELD.match(text):
        hint = "onnxtext encode makes a binary of it; a text file takes the extension .txtpb"
        return WRONG_FORM("the file is a model's text, where a binary model is expected", hint=hint)
    message = f"not an ONNX model: the file is text, and starts {_first_words(text)}"
    return NOT_A_MODEL(message, hint="if it was downloaded, this is the server's answer")


def _identify_binary(
    storage: Storage, head: bytes, text: str, *, as_text: bool
) -> Diagnostic | None:
    if text.startswith("\b") and head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE)):
        encoding = "UTF-8" if head.startswith(codecs.BOM_UTF8) else "UTF-16"
        message = f"a binary model was saved as {encoding} text, which ruined it"
        return MANGLED(message, hint=_NO_REDIRECT)
    if not any(head):
        message = "the file starts with nothing but zeros"
        return NOT_A_MODEL(message, hint="a download or copy may have failed: do it again")
    if not as_text:
        return _other_message(storage)
    if _starts_as_model(storage):
        hint = "onnxtext decode makes text of it; a binary file takes the extension .onnx"
        return WRONG_FORM("the file is a binary model, where a text is expected", hint=hint)
    if _FIELD.match(text):
        return None
    return NOT_A_MODEL("the file is binary, and neither a text nor an ONNX model")


def _other_message(storage: Storage) -> Diagnostic | None:
    """Protobuf reads any message as any other. One without a graph gives itself away."""
    fields = list(top_level_fields(storage))
    types = {number: wire_type for number, wire_type, _ in fields}
    if types.get(MODEL.by_name["graph"].number) == DELIMITED:
        return None
    starts = {number: storage.read(min(start, storage.size), 1) for number, _, start in fields}
    what, hint = "", "name the .onnx file instead"
    if types.get(2) == VARINT and next(iter(types)) in (1, 2):
        what = "a single tensor, as in a folder of test data"
    elif fields and fields[0][:2] == (1, DELIMITED) and starts[1] == b"\n":
        what = "some other protobuf message, such as a TensorFlow graph or a bare ONNX graph"
        hint = "convert TensorFlow with tf2onnx; wrap an ONNX graph with onnx.helper.make_model"
    elif types.get(1) == VARINT and types.get(2) == DELIMITED and starts[2] == b"\n":
        what = "some other protobuf message, such as a TensorFlow SavedModel or a Core ML model"
        hint = "convert it to ONNX first"
    elif not _starts_as_model(storage):
        what = "some other binary data"
        hint = "if it holds a model's external data, name the .onnx file that refers to it"
    return OTHER_FORMAT(f"not an ONNX model: the file is {what}", hint=hint) if what else None


def _starts_as_model(storage: Storage) -> bool:
    number, wire_type, _ = next(top_level_fields(storage), (0, 0, 0))
    is_known = number in MODEL.by_number and MODEL.by_number[number].wire_type == wire_type
    return is_known or storage.read(0, 2) == b"\b"


def _mangling(head: bytes) -> Diagnostic | None:
    # A model's first bytes are full of line feeds and of bytes that are not UTF-8.
    undecodable = head.decode(errors="replace")[:-1].count("\ufffd")
    if undecodable and undecodable <= head.count("\ufffd".encode()):
        message = "a binary model was read as UTF-8 text, which replaced its other bytes by U+FFFD"
        return MANGLED(message, hint=f"{_AS_BINARY}; write it with -o FILE, not through a shell")
    if 1 < head.count(b"\n") == head.count(b"\r\n"):
        message = "a binary model had its line ends converted to CRLF, which ruined it"
        hint = f"{_AS_BINARY}; for git, add to .gitattributes: *.onnx -text"
        return MANGLED(message, hint=hint)
    return None


def _first_words(text: str) -> str:
    return "with: " + printable(" ".join(text[:200].split())[:60])
