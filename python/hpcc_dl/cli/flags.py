"""Spells options as flags."""

import argparse
import dataclasses
from collections.abc import Collection
from typing import TypeAlias, TypeVar

from hpcc_dl.options import Options

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
AnyOptions = TypeVar("AnyOptions", bound=Options)


def add(
    parser: argparse.ArgumentParser,
    title: str,
    options: type[Options],
    without: Collection[str] = (),
) -> None:
    group = parser.add_argument_group(title)
    for field in dataclasses.fields(options):
        if field.name in without:
            continue
        flag, rule = "--" + field.name.replace("_", "-"), field.metadata["rule"]
        meaning = field.metadata["meaning"]
        if field.default not in (None, ""):
            meaning += f" (default: {field.default})"
        if rule.kind is bool:
            group.add_argument(flag, action="store_const", const="true", help=meaning)
        else:
            group.add_argument(flag, metavar="|".join(rule.choices) or None, help=meaning)


def read(arguments: argparse.Namespace, options: type[AnyOptions]) -> AnyOptions:
    return options.of(
        {
            field.name: field.metadata["rule"].parse(field.name.replace("_", " "), text)
            for field in dataclasses.fields(options)
            if (text := getattr(arguments, field.name, None)) is not None
        }
    )
