"""Every module can be the first that a program imports."""

import ast
from graphlib import TopologicalSorter

from gcbm_serve.system.entry_points import PACKAGES_ROOT

MODULES = {
    ".".join(file.relative_to(PACKAGES_ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in ("gcbm_serve", "training", "export", "service")
    for file in (PACKAGES_ROOT / package).rglob("*.py")
}


def packages_of(name):
    return {name.rsplit(".", depth)[0] for depth in range(1, name.count(".") + 1)}


def needed_first(name, file):
    """The modules that must have run to their end before this one can."""
    named = set()
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.Import):
            named |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            named |= {
                each if (each := f"{node.module}.{alias.name}") in MODULES else node.module
                for alias in node.names
            }
    passed = {package for each in named for package in packages_of(each)} - packages_of(name) - {name}
    return (named | passed) & MODULES.keys()


def test_no_import_comes_back_to_where_it_began():
    """It reads the source, since a new interpreter for each module would take minutes."""
    order = TopologicalSorter({name: needed_first(name, file) for name, file in MODULES.items()})
    assert sorted(order.static_order()) == sorted(MODULES)
