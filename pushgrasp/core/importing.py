"""Import a user's class or function from its name, `module:Name`."""

import importlib
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from pushgrasp.core.errors import InputError


def is_import_name(name: str | None) -> bool:
    """Return whether `name` has the form `module:Name`, as opposed to a built-in choice."""
    return name is not None and ":" in name


def get_import_name(definition: Callable[..., Any]) -> str:
    """Return the `module:Name` of `definition`, a module-level class or function."""
    name = f"{getattr(definition, '__module__', '')}:{getattr(definition, '__qualname__', '<')}"
    if "<" in name:
        raise InputError(
            f"{definition!r} must be defined at module level, so that it can be imported by name"
        )
    return name


def check_import_consent(
    option: str, recorded_name: str | None, explicit_name: str | None, source: object
) -> None:
    """Raise `InputError` unless the user passed the `recorded_name` of the file `source` as `option`.

    A file alone therefore never causes an import.
    """
    if recorded_name == explicit_name:
        return
    if recorded_name is None:
        raise InputError(f"{option} {explicit_name} does not apply to {source}, which has the built-in one")
    received = "" if explicit_name is None else f", not {explicit_name}"
    raise InputError(
        f"{source} needs {option} {recorded_name}{received}. That imports and runs the named module, "
        "so give it only if you trust that code"
    )


def import_callable(name: str, role: str) -> Callable[..., Any]:
    """Import the class or function `name`, given as `module:Name`, from `sys.path` or the working directory.

    `role`, such as "agent", describes it in error messages.
    """
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *attribute.split("."))):
        raise InputError(f"the {role} {name!r} must be module:Name, as in my_file:MyClass for my_file.py")
    # Unlike `python -m`, an installed command does not search the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        definition: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:
        raise InputError(f"cannot load the {role} {name}: {type(error).__name__}: {error}") from error
    if not callable(definition):
        raise InputError(f"the {role} {name} must be a class or a function, got {type(definition).__name__}")
    return definition
