"""Single slips of the hand in decoded models, and the judges that say which of them are invalid.

Run this file with a folder of models to print the figures of docs/validation.md.
"""

import faulthandler
import os
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf import text_format
from support import ONNX_VERSION, session

import onnxtext
from onnxtext.diagnostics import Source
from onnxtext.syntax.parser import parse

BLOCKS = {"node", "initializer", "input", "output", "value_info", "opset_import"}
FOREIGN = {
    "And": "LogicalAnd",
    "AveragePool": "AvgPool",
    "Clip": "Clamp",
    "Concat": "ConcatV2",
    "Conv": "Conv2D",
    "Gemm": "Linear",
    "Mul": "Multiply",
    "Transpose": "Permute",
    "Unsqueeze": "ExpandDims",
}
DATA_FIELDS = ("float_data", "int64_data", "int32_data")
LARGEST_MODEL = 12_000


class Mutant(NamedTuple):
    kind: str
    path: Path
    text: str
    block: range
    """The offsets of the node, tensor, declaration or import that holds the slip."""


class Site(NamedTuple):
    field: object
    parent: object
    block: object


class Slips:
    """Each `slip_` method gives the site and the edits of one slip, or raises IndexError."""

    def __init__(self, text, rng):
        self.text, self.rng, self.sites = text, rng, []
        pending = [(parse(Source("model", text)).root, None)]
        for parent, block in pending:
            for field in parent.fields or ():
                inner = field if field.name in BLOCKS and field.fields else block
                pending.append((field, inner))
                if inner:
                    self.sites.append(Site(field, parent, inner))

    def pick(self, names, parents=None, where=lambda site: True):
        names, parents = names.split(), parents and parents.split()
        return self.rng.choice(
            [
                site
                for site in self.sites
                if site.field.name in names
                and (not parents or site.parent.name in parents)
                and not site.field.is_empty_list
                and where(site)
            ]
        )

    def typo(self, word):
        at = self.rng.randrange(len(word))
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        typos = [head + tail, head + letter * 2 + tail, head + tail[:1] + letter + tail[1:]]
        return self.rng.choice([typo for typo in typos if typo and typo != word])

    def revalued(self, site, token):
        return site, [(site.field.value_start, site.field.end, token)]

    def misspelt(self, names, parents):
        site = self.pick(names, parents, lambda site: len(site.field.text) > 2)
        return self.revalued(site, f'"{self.typo(site.field.text[1:-1])}"')

    def dropped(self, site):
        return site, [(site.field.name_start, site.field.outer_end, "")]

    def slip_misspelt_operator(self):
        return self.misspelt("op_type", "node")

    def slip_foreign_operator(self):
        site = self.pick("op_type", where=lambda site: site.field.text[1:-1] in FOREIGN)
        return self.revalued(site, f'"{FOREIGN[site.field.text[1:-1]]}"')

    def slip_misspelt_attribute(self):
        return self.misspelt("name", "attribute")

    def slip_misspelt_option(self):
        return self.misspelt("s", "attribute")

    def slip_misspelt_read(self):
        return self.misspelt("input", "node")

    def slip_misspelt_result(self):
        return self.misspelt("output", "node")

    def slip_misspelt_declaration(self):
        return self.misspelt("name", "input output initializer")

    def slip_other_opset(self):
        return self.revalued(self.pick("version", "opset_import"), self.rng.choice(["7", "999"]))

    def slip_node_out_of_order(self):
        site = self.pick("node", where=lambda site: site.parent.first("node") is not site.field)
        node, first = site.field, site.parent.first("node")
        moved = self.text[node.start : node.end] + "\n  " + self.text[first.start : node.start]
        block = type(node)("node", first.start, 0, first.start + node.end - node.start)
        return site._replace(block=block), [(first.start, node.end, moved)]

    def slip_copied_node(self):
        site = self.pick("node")
        node = site.field
        return site, [(node.end, node.end, "\n  " + self.text[node.start : node.end])]

    def slip_one_name_for_two_nodes(self):
        def is_unnamed(node):
            return node.first("name") is None

        site = self.pick("node", where=lambda site: is_unnamed(site.field))
        others = [node for node in site.parent.all("node") if node.start > site.field.start]
        nodes = (site.field, self.rng.choice(list(filter(is_unnamed, others))))
        return site, [(n.value_start + 1, n.value_start + 1, ' name: "twin"') for n in nodes]

    def slip_no_inputs(self):
        return self.dropped(self.pick("input", "node"))

    def slip_no_attribute(self):
        return self.dropped(self.pick("attribute"))

    def slip_no_attribute_type(self):
        return self.dropped(self.pick("type", "attribute"))

    def slip_wrong_attribute_type(self):
        return self.revalued(self.pick("type", "attribute"), self.rng.choice(["INT", "FLOATS"]))

    def slip_wrong_axis(self):
        return self.revalued(self.pick("i ints", "attribute"), "17")

    def slip_no_shape(self):
        return self.dropped(self.pick("shape"))

    def slip_wrong_dim(self):
        site = self.pick("dim_value dims")
        return self.revalued(site, str(int(site.field.text) + 1))

    def slip_wrong_data_type(self):
        return self.revalued(self.pick("elem_type data_type", "tensor_type t initializer"), "6")

    def slip_one_value_too_many(self):
        site = self.pick(" ".join(DATA_FIELDS), where=lambda site: site.field.brackets)
        return self.revalued(site, f"{site.field.text}, 1")

    def slip_wrong_size_in_a_constant(self):
        site = self.pick("int64_data")
        return self.revalued(site, str(int(site.field.text) % 1000 + 3))

    def slip_misspelt_field(self):
        site = self.rng.choice(self.sites)
        start, name = site.field.name_start, site.field.name
        return site, [(start, start + len(name), self.typo(name))]

    def slip_number_as_dim_param(self):
        site = self.pick("dim_value")
        return site, [(site.field.start, site.field.start + len("dim_value"), "dim_param")]

    def slip_curly_quotes(self):
        site = self.pick("op_type name input", where=lambda site: site.field.text)
        return self.revalued(site, f"\u201c{site.field.text[1:-1]}\u201d")

    def slip_no_break_space(self):
        site = self.pick("op_type name dim_value")
        return self.revalued(site, "\xa0" + site.field.text)

    def slip_no_closing_brace(self):
        site = self.rng.choice([site for site in self.sites if site.field.fields])
        return site, [(site.field.end - 1, site.field.end, "")]

    def slip_trailing_comma(self):
        site = self.rng.choice([site for site in self.sites if site.field.brackets])
        return site, [(site.field.outer_end - 1, site.field.outer_end - 1, ",")]

    def slip_reserved_field(self):
        site = self.pick("name", "attribute")
        return site, [(site.field.end, site.field.end, " v: 1")]

    def slip_conflict_markers(self):
        site = self.pick("output", "node")
        start, end = site.field.name_start, site.field.outer_end
        line = self.text[start:end]
        return site, [(start, end, f"\n<<<<<<< HEAD\n{line}\n=======\n{line}\n>>>>>>> other\n")]


KINDS = [name.removeprefix("slip_") for name in vars(Slips) if name.startswith("slip_")]


def mutants(paths, per_kind, seed=0):
    rng = random.Random(seed)
    small = [path for path in paths if path.stat().st_size < LARGEST_MODEL]
    texts = {}
    for kind in KINDS:
        made = 0
        while made < per_kind:
            path = rng.choice(small)
            if path not in texts:
                is_valid = not checker_refusal(onnx.load(path))
                texts[path] = onnxtext.load(path).text if is_valid else ""
            text = texts[path]
            try:
                site, edits = getattr(Slips(text, rng), f"slip_{kind}")()
            except IndexError:
                continue
            block = site.block
            growth = sum(
                len(new) - (end - start) for start, end, new in edits if start <= block.end
            )
            for start, end, new in sorted(edits, reverse=True):
                text = text[:start] + new + text[end:]
            if text != texts[path]:
                made += 1
                yield Mutant(kind, path, text, range(block.start, block.end + max(growth, 0)))


def checker_refusal(model):
    if ONNX_VERSION < (1, 22):
        return _in_a_fork(model)
    return _refusal_of_checker(model)


def _in_a_fork(model):
    """An old checker crashes on some malformed models, which counts as a refusal."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        faulthandler.disable()
        os.write(writing, _refusal_of_checker(model).encode(errors="replace"))
        os._exit(0)
    os.close(writing)
    with open(reading, errors="replace") as pipe:
        reason = pipe.read()
    return "it crashes" if os.waitpid(child, 0)[1] else reason


def _refusal_of_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:
        return str(error)
    return ""


def runtime_refusal(model):
    try:
        session(model)
    except Exception as error:
        return str(error)
    return ""


def judge(mutant):
    """Who refuses the mutant as invalid ("parser", "checker", "runtime" or ""), and why."""
    try:
        model = text_format.Parse(mutant.text, onnx.ModelProto())
    except text_format.ParseError as error:
        return "parser", error
    if reason := checker_refusal(model):
        return "checker", reason
    reason = runtime_refusal(model)
    # A missing kernel or locale is no verdict, nor is a refusal that the original meets too.
    is_verdict = reason and "NOT_IMPLEMENTED" not in reason and "locale" not in reason
    if is_verdict and not runtime_refusal(onnx.load(mutant.path)):
        return "runtime", reason
    return "", ""


def errors_of(text):
    try:
        found = onnxtext.loads(text).check()
    except onnxtext.Error as error:
        found = error.diagnostics
    return [item for item in found if item.severity == "error"]


def points_into(errors, block):
    spans = (span for e in errors for span in [e.span, *(note.span for note in e.related)])
    return any(span and span.start in block for span in spans)


def tally(all_mutants):
    """Counts by kind of slip."""
    counts = defaultdict(Counter)
    for mutant in all_mutants:
        (refuser, reason), errors = judge(mutant), errors_of(mutant.text)
        row = counts[mutant.kind]
        row["made"] += 1
        if not refuser:
            row["only we refuse"] += bool(errors)
            continue
        first, last = (
            mutant.text.count("\n", 0, at) + 1 for at in (mutant.block[0], mutant.block[-1])
        )
        row["invalid"] += 1
        row["reported"] += bool(errors)
        row["located"] += points_into(errors, mutant.block)
        row["one error"] += len(errors) == 1
        row["onnx reported"] += refuser != "runtime"
        row["onnx located"] += refuser == "parser" and first <= (reason.GetLine() or 0) <= last
        row["onnx only"] += refuser == "checker" and not errors
    return counts


if __name__ == "__main__":
    rows = tally(mutants(sorted(Path(sys.argv[1]).rglob("*.onnx")), per_kind=100, seed=1))
    rows["all"] = sum(rows.values(), Counter())
    columns = list(rows["all"])
    print(f"{'':28}", *columns, sep="  ")
    for kind, row in rows.items():
        print(f"{kind:28}", *(f"{row[column]:{len(column)}}" for column in columns), sep="  ")
