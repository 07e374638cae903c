"""What can be reached without an underscore has to keep working, so it is in the docs."""

import ast
import enum
import inspect
import re

import pytest

import headrace as hr
from tests.python.support import ROOT

PACKAGE = ROOT / "python/headrace"
PAGES = "\n".join(page.read_text() for page in ROOT.glob("docs/*.md"))
# Code, and the operators, which their page sets in bold or in a table's first column.
NAMING = re.findall(r"```.*?```|`[^`]*`|\*\*\w+|\n\| [A-Z]\w+ \|", PAGES, re.DOTALL)
DOCUMENTED = set(re.findall(r"\w+", " ".join(NAMING)))


def public(names):
    return {name for name in names if not name.startswith("_")}


def members(kind):
    """Return its own methods and attributes, with those that only its instances have."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("headrace"):
            names |= {*vars(base), *inspect.get_annotations(base)}
            for function in filter(inspect.isfunction, vars(base).values()):
                if inspect.unwrap(function).__code__.co_filename.startswith(hr.__path__[0]):
                    names.update(re.findall(r"self\.(\w+)", inspect.getsource(function)))
    return public(names)


@pytest.mark.parametrize("module", [hr, hr.io, hr.ops, hr.optimizers], ids=lambda m: m.__name__)
def test_names_and_their_members_are_in_the_docs(module):
    missing = set(module.__all__) - DOCUMENTED
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, type) and not issubclass(value, enum.Enum):
            missing |= {f"{name}.{member}" for member in members(value) - DOCUMENTED}
    assert missing == set()


def test_a_public_module_defines_only_what_it_exports():
    """From the source, since the frameworks take long to import."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).parts
        if parts[0] == "spark" or any(re.match("_(?!_init__)", part) for part in parts):
            continue
        defined, exported = set(), set()
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined.add(node.name)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                defined.add(node.targets[0].id)
                if node.targets[0].id == "__all__":
                    exported = set(ast.literal_eval(node.value))
        assert public(defined) <= exported, path
