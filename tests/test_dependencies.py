"""The declared dependencies provide what the package imports, which the dev extra alone cannot show."""

import ast
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
SOURCES = {
    path: path.read_text("utf-8")
    for path in (ROOT / "pushgrasp").rglob("*.py")
    if path.name != "peers.py"  # It runs other projects' checkouts, and imports their modules.
}
TRIMESH_OPTIONAL_MODULES = {"charset_normalizer", "collada", "networkx", "PIL", "scipy"}
"""The modules that trimesh imports on demand for the supported formats, without requiring them."""


def resolve_modules(requirements):
    """Return the top-level modules that installing `requirements` provides."""
    pending, visited = [Requirement(text) for text in requirements], set()
    while pending:
        requirement = pending.pop()
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in visited:
                visited.add(key)
                for child in map(Requirement, importlib.metadata.requires(requirement.name) or ()):
                    if child.marker is None or child.marker.evaluate({"extra": extra}):
                        pending.append(child)
    records = (importlib.metadata.distribution(name).read_text("RECORD") for name, _ in visited)
    return {module for record in records for module in re.findall(r"^\w+", record, re.M)}


def find_third_party_imports(source):
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
    return (
        {module.partition(".")[0] for module in modules}
        - sys.stdlib_module_names
        - {"pushgrasp", "_typeshed"}
    )


def test_each_import_is_in_the_plain_install_or_in_an_extra_that_an_error_message_names():
    plain_modules = resolve_modules(PROJECT["dependencies"])
    assert not TRIMESH_OPTIONAL_MODULES - plain_modules
    assert "pytest" not in plain_modules
    extra_modules = {
        extra: resolve_modules(PROJECT["optional-dependencies"][extra])
        for extra in ("coppeliasim", "hardware", "pybullet", "ray")
    }
    for path, source in SOURCES.items():
        for module in find_third_party_imports(source) - plain_modules:
            extras = [extra for extra, modules in extra_modules.items() if module in modules]
            assert extras, f"{path} imports {module}, which pyproject.toml does not declare"
            assert re.search(rf"pip install \S*({'|'.join(extras)})", "".join(SOURCES.values())), (
                f"{path} imports {module}, and no error message says to install {extras}"
            )


def test_conda_environment_has_the_same_minimum_versions():
    environment = yaml.safe_load((ROOT / "environment.yml").read_text("utf-8"))
    python, _, *libraries, pip_section = environment["dependencies"]
    assert python == f"python={(ROOT / '.python-version').read_text().strip()}"
    assert pip_section == {"pip": ["."]}
    assert libraries
    assert {library.replace("-base", "") for library in libraries} <= set(PROJECT["dependencies"])
