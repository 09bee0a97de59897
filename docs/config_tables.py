"""A Sphinx directive that lists every key of a config file, from the docstrings of the config dataclasses."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.docutils import SphinxDirective

from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.paper_config import PaperConfig
from pushgrasp.training.config_files import TABLE_NAMES


class ConfigTables(SphinxDirective):
    """Fails the build if a key has no docstring."""

    def run(self) -> list[nodes.Node]:
        config = TrainingConfig(paper=PaperConfig())
        lines = [line for name in TABLE_NAMES for line in self._format_table(name, getattr(config, name))]
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)

    def _format_table(self, path: str, table: Any) -> Iterator[str]:
        """Yield the reStructuredText of the dataclass instance `table`, and then of its nested tables."""
        docstrings = ModuleAnalyzer.for_module(type(table).__module__).find_attr_docs()
        values = {field.name: getattr(table, field.name) for field in dataclasses.fields(table)}
        nested = {key: value for key, value in values.items() if dataclasses.is_dataclass(value)}
        yield from (f"[{path}]", "-" * (len(path) + 2), "", table.__doc__, "")
        for key, value in values.items():
            if key not in nested:
                if not (docstring := docstrings.get((type(table).__name__, key))):
                    raise self.error(f"the config key {path}.{key} has no docstring")
                yield f"``{key}``" if value is None else f"``{key} = {json.dumps(value)}``"
                yield from (f"    {line}" for line in docstring)
        for key, value in nested.items():
            yield from self._format_table(f"{path}.{key}", value)


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the directive `config-tables`."""
    app.add_directive("config-tables", ConfigTables)
    return {"parallel_read_safe": True}
