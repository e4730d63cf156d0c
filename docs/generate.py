"""Write the pages that follow from definitions in the code: codes.md and steps.md."""

import pkgutil
from importlib import import_module
from pathlib import Path

import onnxtext
from onnxtext.diagnostics import Code
from onnxtext.patch.language.reference import markdown_reference

# From the lowest layer up, so that a code is listed where it is defined, not where it is imported.
SECTIONS = {
    "Files and syntax": ("files", "syntax"),
    "Models and weights": ("codec", "graph", "ops", "analysis"),
    "Validation and verification": ("check", "running."),
    "Patches": ("transforms", "patch"),
    "Diffs, merges and other commands": ("",),
}
INTRODUCTION = """\
# Diagnostic codes

Every problem that onnxtext reports has one of these codes, as in `error[undefined-value]`. Codes
are stable; messages are not. An error is reported as a warning when it is inherited, or stands in a
part of the model that may never run: see [validation](validation.md).

`make docs` generates this page.
"""


def codes_by_layer() -> dict[str, list[Code]]:
    names = [module.name for module in pkgutil.walk_packages(onnxtext.__path__, "onnxtext.")]
    section_of: dict[Code, str] = {}
    for title, layers in SECTIONS.items():
        prefixes = tuple(f"onnxtext.{layer}" for layer in layers)
        for module in (import_module(name) for name in names if name.startswith(prefixes)):
            for value in vars(module).values():
                if isinstance(value, Code):
                    section_of.setdefault(value, title)
    codes = sorted(section_of, key=lambda code: code.name)
    return {title: [code for code in codes if section_of[code] == title] for title in SECTIONS}


def codes_page() -> str:
    lines = [INTRODUCTION]
    for title, codes in codes_by_layer().items():
        lines += [f"## {title}", "", "| Code | Severity | Meaning |", "|---|---|---|"]
        for code in codes:
            summary = code.summary.replace("|", "\\|")
            lines.append(f"| `{code.name}` | {code.severity} | {summary} |")
        lines.append("")
    return "\n".join(lines)


PAGES = {"codes.md": codes_page, "steps.md": markdown_reference}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
