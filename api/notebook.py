"""The `%%para` cell magic, which `%load_ext paralang` registers."""

from pathlib import Path

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.display import display

from paralang.diagram import Program
from paralang.dsl import program as checker
from paralang.dsl.syntax.diagnostics import ParaError


class CellError(ParaError):
    """Fails the cell, so that running a whole notebook stops there, and shows the diagnostics alone."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


@magics_class
class ParaMagics(Magics):
    @no_var_expand
    @cell_magic
    def para(self, line: str, cell: str) -> None:
        """Check the cell as a program, define its diagrams, layers and reparams as variables, and draw a diagram.

        `%%para` draws `main`, or else the last diagram. `%%para NAME` draws that one.
        """
        try:
            # The magic's own line counts, so that line numbers are those that the editor shows.
            checked = checker.CheckedProgram.loads("\n" + cell, name="<cell>", folder=Path())
        except ParaError as error:
            raise CellError(error.diagnostics) from None
        kinds = {name: definition.kind for name, definition in checked.module.definitions.items()}
        program = Program(checked)
        defined = {name: program[name] for name, kind in kinds.items() if kind in ("diagram", "layer", "reparam")}
        if (wanted := line.strip()) and wanted not in defined:
            raise UsageError(f"this cell defines no diagram `{wanted}`")
        self.shell.push(defined)
        shown = [wanted] if wanted else ["main"] if "main" in defined else checked.diagram_names[-1:]
        display(*(defined[name] for name in shown))
