from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from onnxtext.diagnostics import Code, abridged, counted, did_you_mean, quoted
from onnxtext.graph.builder import decoded
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.renaming import clashes, rename_nodes
from onnxtext.name_groups import fold_names
from onnxtext.patch.language.definition import Step, defaulted, many, optional
from onnxtext.patch.language.kinds import BOOLEAN, NAME, REGEX, choice
from onnxtext.patch.language.selectors import find_value, within_field
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.symbols import substitute_symbols, symbolic_dims

NAME_IN_STRING = Code(
    "name-in-string", "Metadata or a vendor's attribute holds a name that was changed.", "warning"
)


class Rename(Step):
    """Renames values everywhere they occur, by scope; or nodes, or symbolic dims.

    Lists rename at once, so they can swap names. A name that would clash is refused.
    """

    example = 'rename { from: "input.1" to: "image" }'
    changes_types = False

    from_ = many(NAME, "The present names.")
    regex = optional(REGEX, "In place of `from`: each match in each name is replaced.")
    to = many(NAME, "The new names. With `regex` it is one, and `\\\\1` is a group.")
    kind = defaulted(choice("VALUE", "NODE", "DIM"), "VALUE", "What is renamed.")
    unique = defaulted(
        BOOLEAN, False, "With `kind: NODE` and no names: numbers the nodes that share a name."
    )
    within = within_field()

    def validate(self) -> None:
        if self.unique:
            if self.kind != "NODE" or any(map(self.has, ("from", "regex", "to"))):
                self.reject("unique goes with kind: NODE, and takes no names", "unique")
            return
        if not self.has("to"):
            self.reject("rename needs the field to", hint="to: the new names")
        self.one_of("from", "regex")
        wanted = 1 if self.regex else len(self.from_)
        if len(self.to) != wanted or not wanted:
            self.reject(f"to needs {counted(wanted or 1, 'name')}, one for each in from", "to")
        for name, times in Counter(self.from_).items():
            if times > 1:
                self.reject(f"{quoted(name)} is listed twice", "from")
        if self.within and self.kind == "DIM":
            self.reject("a symbolic dim has one name in all graphs", "within")
        # To protobuf "\1" is a control character, and to Python's regexes "$1" is plain text.
        if self.regex and self.regex.groups and re.search(r"[\1-\7]|\$\{?\d", self.to[0]):
            self.reject("this does not refer to a group", "to", hint='write "\\\\1" for the first')

    def apply(self, edit: Edit) -> str:
        if self.unique:
            return self._number_nodes(edit.model)
        rename = {
            "VALUE": self._rename_values,
            "NODE": self._rename_nodes,
            "DIM": self._rename_dims,
        }
        names = rename[self.kind](edit)
        if self.regex and len(names) > 3:
            olds, news = fold_names(names), fold_names(names.values())
            if len(olds) == len(news) == 1:
                return f"{quoted(*olds)} to {quoted(*news)}"
        shown = [f"{quoted(old)} to {quoted(new)}" for old, new in list(names.items())[:3]]
        return abridged(shown, total=len(names))

    def _rename_values(self, edit: Edit) -> dict[str, str]:
        model = edit.model
        if self.regex:
            scopes = self._scopes(model)
            values = [Value(scope, name) for scope in scopes for name in scope.names()]
            if not self.within:
                main = model.main
                values = [v for v in values if v.scope is main or not main.defines(v.name)]
        else:
            indices = range(len(self.from_))
            values = [find_value(model, self, "from", index, self.within) for index in indices]
        names = self._new_names([value.name for value in values], "value")
        moves = {value: names[value.name] for value in values if value.name in names}
        for value, other in clashes(moves):
            place = f" in {other.scope.path}" if other.scope.path else ""
            message = (
                f"{quoted(value.name)} can't become {quoted(moves[value])}: "
                f"it would clash with {quoted(other.name)}{place}"
            )
            hint = "choose another name, or rename the other value first"
            self.refuse(message, "to", nodes=[other.producer] if other.producer else [], hint=hint)
        edit.rename(moves)
        self._warn_of_mentions(edit, names)
        return names

    def _rename_nodes(self, edit: Edit) -> dict[str, str]:
        scopes = self._scopes(edit.model)
        names = self._new_names([node.name for scope in scopes for node in scope.nodes], "node")
        moves: dict[Node, str] = {}
        for scope in scopes:
            moving = [node for node in scope.nodes if node.name in names]
            wanted = {names[node.name]: node for node in moving}
            for node in scope.nodes if moving else ():
                other = wanted.get(new := names.get(node.name, node.name))
                if other and other.name != node.name:
                    message = f"two nodes would be called {quoted(new)}"
                    self.refuse(message, "to", nodes=[node, other], hint="choose another name")
            moves |= {node: names[node.name] for node in moving}
        rename_nodes(edit.model, moves)
        return names

    def _number_nodes(self, model: Model) -> str:
        moves: dict[Node, str] = {}
        for scope in self._scopes(model):
            firsts: dict[str, Node] = {}
            for node in scope.nodes:
                if node.name and firsts.setdefault(node.name, node) is not node:
                    moves[node] = model.fresh_name(decoded(node.name))
        shown = [f"{quoted(node.name)} to {quoted(new)}" for node, new in list(moves.items())[:3]]
        rename_nodes(model, moves)
        return abridged(shown, total=len(moves)) or "no two nodes share a name"

    def _rename_dims(self, edit: Edit) -> dict[str, str]:
        symbols = dict.fromkeys(dim.dim_param for dim in symbolic_dims(edit.model))
        # An earlier step may have rewritten an expression that this one still names.
        former = {
            text: edit.former_dims[text]
            for text in self.from_
            if text not in symbols and text in edit.former_dims
        }
        names = self._new_names([*symbols, *former], "symbolic dim")
        for name, times in Counter(names.get(symbol, symbol) for symbol in symbols).items():
            if times > 1:
                hint = "to say that they are equal, use set_dim { symbol: ... to: ... }"
                self.refuse(f"two dims would be called {quoted(name)}", "to", hint=hint)
        present = {
            dim.dim_param: names[text]
            for text, dims in former.items()
            for dim in dims
            if dim.dim_param
        }
        with edit.keeping_declarations():
            substitute_symbols(
                edit.model,
                present | names,
                edit.former_dims,
                in_expressions=not self.reader.is_old_recording,
            )
        return names

    def _scopes(self, model: Model) -> list[Scope]:
        tops = self.within.scopes(model) if self.within else model.roots
        return list(dict.fromkeys(scope for top in tops for scope in top.walk()))

    def _new_names(self, present: Iterable[str], noun: str) -> dict[str, str]:
        known = dict.fromkeys(name for name in present if name and isinstance(name, str))
        if self.regex:
            names = {
                name: self._replaced(self.regex, name) for name in filter(self.regex.search, known)
            }
            if not names:
                hint = did_you_mean(self.regex.pattern, known)
                self.miss(f"the regex matches the name of no {noun}", "regex", hint=hint)
        else:
            names = dict(zip(self.from_, self.to, strict=True))
            for index, name in enumerate(self.from_):
                if name not in known:
                    hint = did_you_mean(name, known)
                    self.miss(f"there is no {noun} {quoted(name)}", "from", index, hint=hint)
        for old, new in names.items():
            if not new:
                self.refuse(f"{quoted(old)} would get an empty name", "to")
        return names

    def _replaced(self, regex: re.Pattern[str], name: str) -> str:
        end = -1

        def replacement(match: re.Match[str]) -> str:
            nonlocal end
            # As in sed, nothing matches right behind a match: `(.*)` would add its suffix twice.
            is_echo, end = match.end() == end, match.end()
            return "" if is_echo else match.expand(self.to[0])

        try:
            return regex.sub(replacement, name)
        except (re.error, IndexError) as error:
            self.reject(f"the replacement is wrong: {error}", "to")

    def _warn_of_mentions(self, edit: Edit, names: dict[str, str]) -> None:
        model = edit.model
        mentions = [(f"the metadata {quoted(e.key)}", e.value) for e in model.proto.metadata_props]
        if any(entry.domain not in ("", "ai.onnx") for entry in model.proto.opset_import):
            for node in model.nodes():
                for item in node.proto.attribute if node.domain else ():
                    strings = (text.decode(errors="replace") for text in (item.s, *item.strings))
                    mentions += [
                        (f"{quoted(item.name)} of {node.label}", text) for text in strings if text
                    ]
        for place, text in [mention for mention in mentions if mention[1] in names][:3]:
            message = f"{place} still says {quoted(text)}, which may mean the renamed value"
            edit.warnings.append(NAME_IN_STRING(message, self.span()))
