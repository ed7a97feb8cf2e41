"""Turns a list of commands into a command-line parser. Loads nothing heavy, so --help is quick."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from lowrank_io import __version__
from lowrank_io.app.commands import Command, Program
from lowrank_io.errors import InputError, did_you_mean
from lowrank_io.options import Option, declared
from lowrank_io.runtime.launcher import launched
from lowrank_io.shared_options import ResourceOptions


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def _print_message(self, message: str, file: Any = None) -> None:
        if launched()[1] == 0:
            sys.stdout.write(message)


def option_groups(classes: Sequence[type]) -> dict[str, list[Option]]:
    """Sort options under the titles of the classes that declare them."""
    groups: dict[str, dict[str, Option]] = {}
    for options in (*classes, ResourceOptions):
        for entry in declared(options):
            owner = next(c for c in options.__mro__ if entry.name in c.__annotations__)
            groups.setdefault(str(owner.__doc__).splitlines()[0], {})[entry.name] = entry
    return {title: list(entries.values()) for title, entries in groups.items()}


def parse(program: Program, words: Sequence[str]) -> tuple[Command, argparse.Namespace]:
    top = _Parser(program.name, description=program.description, allow_abbrev=False)
    top.add_argument("--version", action="version", version=f"{program.name} {__version__}")
    commands = {command.name: command for command in program.commands}
    choices = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in program.commands:
        choices.add_parser(command.name, help=command.help)
    if not words or words[0].startswith("-"):
        top.parse_args(words or ["--help"])
    if words[0] not in commands:
        raise InputError(
            f"There is no command {words[0]!r}.{did_you_mean(words[0], commands)} "
            f"See `{program.name} --help`."
        )
    command = commands[words[0]]
    parser = _command_parser(program, command)
    flags = parser._option_string_actions
    for word in words[1:]:
        if word.startswith("--") and word != "--" and (flag := word.split("=")[0]) not in flags:
            raise InputError(f"{command.name} has no option {flag}.{did_you_mean(flag, flags)}")
    return command, parser.parse_intermixed_args(words[1:])


def _command_parser(program: Program, command: Command) -> _Parser:
    name = f"{program.name} {command.name}"
    needed = [
        f"{a.flag} {a.keywords['metavar']}" if a.flag.startswith("-") else a.keywords["metavar"]
        for a in command.arguments
        if a.keywords.get("required") or not a.flag.startswith("-")
    ]
    parser = _Parser(
        name,
        usage=" ".join([name, *needed, "[options]"]),
        description=command.help,
        epilog=f"example:\n  {name} {command.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for argument in command.arguments:
        parser.add_argument(argument.flag, **argument.keywords)
    for title, entries in option_groups(command.options).items():
        group = parser.add_argument_group(title)
        for entry in entries:
            keywords = _keywords(entry)
            group.add_argument(*keywords.pop("flags", ()), entry.flag, **keywords)
    output = parser.add_argument_group("Messages")
    output.add_argument("--json", action="store_true", help="Print the result as one JSON object")
    output.add_argument("--quiet", action="store_true", help="Show no progress, only warnings")
    output.add_argument(
        "--verbose", action="store_true", help="Show every iteration, and the solver's figures"
    )
    return parser


def _keywords(entry: Option) -> dict[str, Any]:
    default = {True: "on", False: "off"}.get(entry.default) if entry.kind is bool else entry.default
    notes = [entry.spec.allowed(), "" if default is None else f"default {default}"]
    note = f" ({'; '.join(filter(None, notes))})" if any(notes) else ""
    keywords = {"default": entry.default, "help": (entry.spec.help + note).replace("%", "%%")}
    if entry.kind is bool:
        keywords["action"] = argparse.BooleanOptionalAction
    elif entry.kind is not object:
        metavar = {int: "N", float: "X", str: "NAME"}[entry.kind]
        keywords |= {"type": entry.kind, "metavar": metavar}
    return keywords | entry.spec.argparse
