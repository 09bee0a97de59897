"""A Sphinx directive that lists the help of every command."""

import contextlib
import io
import textwrap

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from pushgrasp.cli.main import COMMANDS, parse_command


class CommandHelp(SphinxDirective):
    """Creates one section for each command."""

    def run(self) -> list[nodes.Node]:
        lines = []
        for name in COMMANDS:
            with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
                parse_command(name, ["--help"])
            help_text = textwrap.indent(output.getvalue(), "    ")
            lines += [name, "-" * len(name), "", ".. code-block:: text", "", help_text, ""]
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the directive `command-help`."""
    app.add_directive("command-help", CommandHelp)
    return {"parallel_read_safe": True}
