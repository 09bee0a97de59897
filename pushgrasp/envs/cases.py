"""The cases that a user's options select, in evaluation and in Gymnasium."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import create_choice_error
from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.suites import Case, Limits, build_file_cases, build_suite_cases
from pushgrasp.scenes.units import ObjectUnit


def build_cases(
    cell: Cell,
    suites: Sequence[str],
    scenes: Sequence[str | Path] = (),
    *,
    target: int | None = None,
    objects: str | Path | Sequence[Body] | None = None,
    object_unit: ObjectUnit = "m",
    task: str = "target",
    max_actions: int | None = None,
) -> list[Case]:
    """Return the cases of `suites`, followed by one for each file in `scenes`.

    Args:
        cell: The cell in which the scenes are placed.
        suites: Names from `SUITES`.
        scenes: Paths of scene files.
        target: The index of the target's object line, in files that name no target.
        objects: The objects of the everyday suites: bodies, or a directory of object files.
        object_unit: The length unit of the bare meshes in that directory.
        task: "target", or "clear" to remove every object.
        max_actions: Replaces each case's own action limit.
    """
    if task not in ("target", "clear"):
        raise create_choice_error("task", task, ("target", "clear"))
    if isinstance(objects, str | Path):
        from pushgrasp.scenes.objects import load_objects

        objects = load_objects(Path(objects), object_unit)
    cases = [case for suite in dict.fromkeys(suites) for case in build_suite_cases(suite, cell, objects)]
    cases += build_file_cases(list(dict.fromkeys(map(Path, scenes))), target, task == "clear", cell)
    if task == "clear":
        cases = [case.without_target() for case in cases]
    return cases if max_actions is None else [replace(case, limits=Limits(max_actions)) for case in cases]
