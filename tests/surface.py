"""Reads the public surface from the source. Run as a script, it prints fixtures/surface.txt."""

import argparse
import re
from pathlib import Path

from hpcc_dl.cli.main import parser as hpcc_dl_parser
from hpcc_dl.installer.__main__ import _parser as install_parser

ECL = Path(__file__).parents[1] / "ECL"
STRING = r"'(?:\\.|[^'\\])*'"


def lines():
    """A line for each fact, with its position where that matters, so that none can move unseen."""
    found = []
    for name, (header, parameters, fields) in definitions().items():
        found.append(f"{name} {header}".rstrip())
        found += [f"{name} parameter {n}: {one}" for n, one in enumerate(parameters, 1)]
        found += [f"{name} field {n}: {one}" for n, one in enumerate(fields, 1)]
    for name, arguments in commands().items():
        found += [name, *(f"{name} {one}" for one in arguments)]
    return found


def definitions():
    """Each export's type, parameters and fields, by its full name."""
    found = {}
    for file in sorted(ECL.rglob("*.ecl")):
        if (scope := file.relative_to(ECL).parent.parts)[:1] != ("Internal",):
            found |= _exports(file, scope)
    return found


def commands():
    return _commands(hpcc_dl_parser()) | _commands(install_parser())


def name_in(parameter):
    return parameter.partition("=")[0].split()[-1]


def _exports(file, scope):
    text = re.sub(rf"({STRING})|//[^\n]*|/\*.*?\*/", r"\1", file.read_text(), flags=re.S)
    found, enclosing = {}, []
    exports = re.findall(r"^( *)EXPORT\s+(.*?):=\s*(.*?)(?=^ *EXPORT\b|\Z)", text, re.S | re.M)
    assert len(exports) == len(re.findall(r"\bEXPORT\b", text, re.I)), f"{file} is laid out oddly"
    for indent, header, body in exports:
        signature = r"(DATASET\(.*?\) |[\w. ]+ )?(\w+)(?:\((.*)\))?"
        kind, name, parameters = re.fullmatch(signature, " ".join(header.split())).groups("")
        enclosing = [*(one for one in enclosing if one[0] < len(indent)), (len(indent), name)]
        path = ".".join([*scope, *(name for _, name in enclosing)])
        if alias := re.match(r"(layers|model\.\w+);", body):
            kind = f"= {alias[1]}"
        found[path] = kind.strip(), _split(parameters, ","), _fields(body)
        if shared := re.match(r"Internal\.(\w+)\(", body):
            # A public module may be made by an internal one, whose members are then public too.
            _, *members = _exports(ECL / f"Internal/{shared[1]}.ecl", ()).items()
            found |= {f"{path}.{key.partition('.')[2]}": member for key, member in members}
    return found


def _fields(body):
    """Those of a record, those that a macro adds to its caller's rows, or a result's own."""
    if record := re.match(r"RECORD\b(.*?)\bEND;", body, re.S):
        return _split(re.sub(r"\{XPATH.*?\}", "", record[1]), ";")
    if added := re.search(r"withAnswers\((.*)", body, re.S):
        fields = _split("".join(one[1:-1] for one in re.findall(STRING, added[1])), ";")
        return [one for one in fields if not re.search(r" dl[A-Z]", one)]  # the macro's own
    result = re.search(r"RETURN PROJECT\(.*?TRANSFORM\(\{(.*?)\}", body, re.S)
    return _split(result[1], ",") if result else []


def _split(text, separator):
    """At the separators that stand outside brackets and quotes."""
    pieces, depth = [""], 0
    for token in re.findall(rf"{STRING}|.", text, re.S):
        depth += (token in "([{") - (token in ")]}")
        if token == separator and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return [" ".join(piece.split()) for piece in pieces if piece.strip()]


def _commands(parser):
    positions, flags, below = [], [], {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for _, command in sorted(action.choices.items()):
                below |= _commands(command)
        elif not action.option_strings:
            positions.append(f"argument {len(positions) + 1}: {action.dest}")
        elif not isinstance(action, argparse._HelpAction):
            takes = " VALUE" * (action.nargs != 0) + " (required)" * action.required
            choices = action.choices or re.findall(r"[\w-]+", _alternatives(action.metavar))
            for flag in action.option_strings:
                flags += [flag + takes, *(f"{flag} {choice}" for choice in choices)]
    return {parser.prog: [*positions, *sorted(flags)]} | below


def _alternatives(metavar):
    return metavar if isinstance(metavar, str) and "|" in metavar else ""


if __name__ == "__main__":
    print(*lines(), sep="\n")
