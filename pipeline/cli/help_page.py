"""`--help` in the usual form: `--frame FRAME`, a bare `--exact`, and no Python types."""

import inspect
from typing import Any

from typer.core import TyperCommand, TyperGroup

_TERM_WIDTH = 26


class HelpCommand(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_page(self, ctx, formatter)


class HelpGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_page(self, ctx, formatter)


def _write_page(command: Any, context: Any, formatter: Any) -> None:
    parameters = [each for each in command.get_params(context) if not each.hidden]
    arguments = [each for each in parameters if each.param_type_name == "argument"]
    names = command.list_commands(context) if isinstance(command, TyperGroup) else []
    commands = {name: command.commands[name] for name in names if not command.commands[name].hidden}
    usage = ["[OPTIONS]", *map(_argument, arguments), *(["COMMAND ..."] if commands else [])]
    formatter.write_usage(context.command_path, " ".join(usage))
    formatter.write_paragraph()
    formatter.write_text(inspect.cleandoc(command.help or ""))
    sections: dict[str, list[tuple[str, str]]] = {}
    for name, each in commands.items():
        summary = " ".join(inspect.cleandoc(each.help or "").partition("\n\n")[0].split())
        sections.setdefault(_heading(each, "Commands"), []).append((name, summary))
    for each in sorted(parameters, key=lambda each: bool(_heading(each, ""))):
        if each in arguments:
            heading, term = "Arguments", _value_name(each)
        else:
            heading, term = _heading(each, "Options"), _option(each)
        sections.setdefault(heading, []).append((term, _meaning(each)))
    width = min(max(len(term) for rows in sections.values() for term, _ in rows), _TERM_WIDTH)
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl([(term.ljust(width), text) for term, text in rows], width)


def _heading(item: Any, otherwise: str) -> str:
    return item.rich_help_panel if isinstance(item.rich_help_panel, str) else otherwise


def _value_name(parameter: Any) -> str:
    if parameter.metavar:
        return str(parameter.metavar)
    if choices := parameter.type_descriptor.choices:
        return "|".join(str(getattr(choice, "value", choice)) for choice in choices)
    name: str = max(parameter.opts, key=len).strip("-").upper()
    return name if parameter.param_type_name == "argument" else name.rpartition("-")[2]


def _argument(parameter: Any) -> str:
    name = _value_name(parameter)
    name += "..." if parameter.nargs != 1 and not name.endswith("...") else ""
    return name if parameter.required else f"[{name}]"


def _option(parameter: Any) -> str:
    flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {_value_name(parameter)}"


def _meaning(parameter: Any) -> str:
    text, default = parameter.help or "", getattr(parameter.default, "value", parameter.default)
    if parameter.required:
        return text if parameter.param_type_name == "argument" else f"{text} Required."
    if isinstance(parameter.show_default, str):
        default = parameter.show_default
    elif not parameter.show_default or isinstance(default, bool) or not default:
        return text
    return f"{text} Default: {f'{default:g}' if isinstance(default, float) else default}."
