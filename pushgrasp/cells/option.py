"""The type of a cell option: a name, path or `Cell` in Python, and one token on the command line."""

from pathlib import Path
from typing import Annotated

import tyro

from pushgrasp.core.cell import Cell

CellOption = Annotated[
    str | Path | Cell | None,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="NAME|FILE",
        instance_from_str=lambda tokens: tokens[0],
        is_instance=lambda _: True,
        str_from_instance=lambda cell: [str(cell)],
    ),
]
