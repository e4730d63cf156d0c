"""Text that is byte for byte what `protoc --decode` prints."""

from __future__ import annotations

from onnxtext.codec.schema import DELIMITED, FIXED32, GROUP_START, TENSOR, VARINT, MessageInfo
from onnxtext.codec.text.printer import Printer, spell_number
from onnxtext.codec.weights.handles import Embedded
from onnxtext.codec.wire import Parts, WireError, records
from onnxtext.syntax.literals import escape

_UNKNOWN_DEPTH = 10


class ProtocPrinter(Printer):
    def print(self, message: MessageInfo, wire: bytes) -> str:
        lines: list[str] = []
        self._print_message(message, wire, "", lines)
        return "".join(lines)

    def _print_message(
        self, message: MessageInfo, wire: bytes, indent: str, lines: list[str]
    ) -> None:
        parts = Parts(message, wire)
        if (
            message is TENSOR
            and (weight := self.destination.settle(parts, self.weights)) is not None
        ):
            self.put_inline(parts, weight)
        for number in sorted(parts.values):
            field = message.by_number[number]
            start = indent + field.name
            for value in parts.values[number]:
                if field.message:
                    lines.append(start + " {\n")
                    self._print_message(field.message, value, indent + "  ", lines)
                    lines.append(indent + "}\n")
                elif isinstance(value, bytes):
                    lines.append(f'{start}: "{escape(value)}"\n')
                elif isinstance(value, Embedded):
                    lines.append(f"{start}: {self.defer(value)}\n")
                else:
                    lines.append(f"{start}: {spell_number(field, value)}\n")
        if parts.directives or parts.unknown:
            words = [directive.split() for directive in parts.directives]
            early = [bytes.fromhex(word[1]) for word in words if word[0] == "unknown"]
            lines += unknown_lines(b"".join(early + parts.unknown), indent)


def unknown_lines(data: bytes, indent: str = "", budget: int = _UNKNOWN_DEPTH) -> list[str]:
    """Fields by number. protoc shows bytes as a block whenever they happen to parse as one."""
    lines = []
    for number, wire_type, value, _, _ in records(data):
        if wire_type == VARINT:
            lines.append(f"{indent}{number}: {value}\n")
        elif wire_type not in (DELIMITED, GROUP_START):
            lines.append(f"{indent}{number}: 0x{value:0{8 if wire_type == FIXED32 else 16}x}\n")
        elif wire_type == GROUP_START or (value and budget > 0 and _parses(value, budget)):
            inner = unknown_lines(value, indent + "  ", budget - 1)
            lines += [f"{indent}{number} {{\n", *inner, indent + "}\n"]
        else:
            lines.append(f'{indent}{number}: "{escape(value)}"\n')
    return lines


def _parses(data: bytes, budget: int) -> bool:
    try:
        groups = [record[2] for record in records(data) if record[1] == GROUP_START]
    except WireError:
        return False
    return all(budget > 0 and _parses(group, budget - 1) for group in groups)
