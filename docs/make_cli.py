"""Write docs/cli.md from the commands' own help: `python docs/make_cli.py`."""

import inspect
from pathlib import Path
from typing import Any

import typer

from paralang.cli import application
from paralang.cli.data_options import DataOptions

PAGE = Path(__file__).with_name("cli.md")
DATA_OPTIONS = list(inspect.signature(DataOptions).parameters)
OPENING = """\
<!-- Written by make_cli.py from the commands' help. Edit that, not this page. -->

# The command line

`para COMMAND --help` prints what is here, and `para --version` the version. `python -m paralang` is the same as `para`.
[The tutorial](tutorial.md) shows the commands at work.

Results go to standard output, and progress and errors to standard error. The exit status is 0 for success, 1 for a
fault in a program, data or a file, 2 for wrong usage and 130 after Ctrl-C.
"""


def page() -> str:
    group: Any = typer.main.get_command(application())
    commands = group.commands
    index = "".join(f"| [`{name}`](#para-{name}) | {_summary(command)} |\n" for name, command in commands.items())
    shared = [parameter for parameter in commands["train"].params if parameter.name in DATA_OPTIONS]
    data = "## Data options\n\n[Data](data.md) describes the formats, and what each option defaults to.\n\n"
    sections = [_section(name, command) for name, command in commands.items()]
    return "\n".join([OPENING, f"| Command | Purpose |\n|---|---|\n{index}", *sections, data + _table(shared)])


def _summary(command: Any) -> str:
    return " ".join(command.help.partition("\n\n")[0].split())


def _section(name: str, command: Any) -> str:
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    usage = " ".join(["para", name, *(_placeholder(a) if a.required else f"[{_placeholder(a)}]" for a in arguments)])
    takes_data = {parameter.name for parameter in command.params}.issuperset(DATA_OPTIONS)
    own = [parameter for parameter in command.params if not (takes_data and parameter.name in DATA_OPTIONS)]
    more = "\nIt also takes the [data options](#data-options).\n" if takes_data else ""
    return (
        f"## para {name}\n\n```text\n{usage} [OPTIONS]\n```\n\n{inspect.cleandoc(command.help)}\n\n{_table(own)}{more}"
    )


def _table(parameters: list[Any]) -> str:
    rows = ([f"`{_spelling(each)}`", each.help or "", _default(each)] for each in parameters)
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows)
    return "| Argument or option | Meaning | Default |\n|---|---|---|\n" + "".join(lines)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return _placeholder(parameter)
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {_placeholder(parameter)}"


def _placeholder(parameter: Any) -> str:
    text = parameter.metavar or parameter.name.upper()
    return text.strip("[]") if parameter.param_type_name == "argument" else text


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    value = getattr(parameter.default, "value", parameter.default)
    return "" if value is None or value is False else f"`{value}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
