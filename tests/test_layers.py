"""Holds the package to the layout that docs/architecture.md describes."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import diskreplay
from diskreplay import formats

PACKAGE = Path(diskreplay.__file__).parent
# From the top down. A part imports only from parts on later lines.
LAYERS = [
    "__main__",
    "cli",
    "viewer",
    "inspection",
    "integrations",
    "formats",
    "__init__",
    "sources",
    "handle",
    "session",
    "sampling",
    "priorities",
    "arguments",
    "storage",
    "batch",
    "fields",
    "errors pickles",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}
# These could be packages of their own: from the rest, they take only the public names.
OUTSIDERS = {"__main__", "cli", "viewer", "inspection", "integrations", "formats", "sources"}
PUBLIC = {"__version__", *diskreplay.__all__, *formats.__all__}
MOST_MODULES = 15

IMPORT = re.compile(r"^\s*(?:from ([\w.]+) c?import (\([^)]*\)|[^\n#]+)|c?import ([\w.]+))", re.MULTILINE)
FILES = sorted(file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".pyx", ".pxd", ".pyi"))


def part_of(file):
    return Path(file.relative_to(PACKAGE).parts[0]).stem


def imports(text):
    """The full dotted name of each thing that is imported or cimported, also inside functions."""
    for module, names, plain in IMPORT.findall(text):
        for name in re.sub(r"#.*|[()]", "", names).split(",") if module else [""]:
            if plain or name.strip():
                yield plain or f"{module}.{name.split()[0]}"


def complaint(part, imported):
    """What is wrong with this import in this part of the package, if anything."""
    package, *path = imported.split(".")
    if not package:
        return "is relative"
    target = path[0] if path and path[0] in DEPTH else "__init__"
    if package != "diskreplay" or target == part:
        return None
    if part == "handle" and target == "sources":  # `Buffer.subset` hands one out
        return None
    if part == "priorities" and path[:2] == ["sampling", "random_numbers"]:  # which imports nothing itself
        return None
    if part == "sources" and target == "__init__":  # which is still being imported, or is needed only for types
        return None if not path or path[-1] in PUBLIC else "is private"
    if DEPTH[target] <= DEPTH[part]:
        return "points upwards"
    if path[:3] == ["storage", "read", "pool"]:  # `np.empty` would give the same, more slowly
        return None
    is_shared = target in ("viewer", "inspection", "pickles") or (target == "formats" and len(path) == 1)
    if part in OUTSIDERS - {"__main__"} and path and not is_shared and path[-1] not in PUBLIC:
        return "is private"
    return None


def test_imports_point_downwards_and_outsiders_use_the_public_interface():
    assert {part_of(file) for file in FILES} <= DEPTH.keys(), "a new part needs its place in LAYERS"
    found = [(file, name) for file in FILES for name in imports(file.read_text())]
    assert sum(name.startswith("diskreplay") for file, name in found if file.suffix == ".pyx") > 50
    wrong = [
        f"{file.relative_to(PACKAGE)}: {name} {why}" for file, name in found if (why := complaint(part_of(file), name))
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("part", "line", "why"),
    [
        ("storage", "from diskreplay.sampling.windows cimport walk", "points upwards"),
        ("storage", "cimport diskreplay.sampling.windows", "points upwards"),
        ("session", "def late():\n    from diskreplay import Buffer", "points upwards"),
        ("cli", "from diskreplay.fields import (\n    Field,  # public\n    nest as n,\n)", "is private"),
        ("cli", "from diskreplay.formats.pipeline import blocks", "is private"),
        ("formats", "import diskreplay.storage", "is private"),
        ("sources", "from diskreplay import arguments", "is private"),
        ("handle", "from ..cli import main", "is relative"),
    ],
)
def test_a_wrong_import_is_noticed(part, line, why):
    assert [found for name in imports(line) if (found := complaint(part, name))] == [why]


@pytest.mark.parametrize("part", sorted(OUTSIDERS))
def test_outsiders_touch_no_private_attribute_of_the_core(part):
    def private_attributes(parts):
        """Those that these parts define, and those that they use."""
        defined, used = set(), set()
        for file in FILES:
            for node in (
                ast.walk(ast.parse(file.read_text())) if file.suffix == ".py" and part_of(file) in parts else ()
            ):
                if isinstance(node, ast.FunctionDef):
                    defined.add(node.name)
                elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                    defined.add(node.target.id)
                elif isinstance(node, ast.Attribute):
                    (defined if isinstance(node.ctx, ast.Store) else used).add(node.attr)
        return ({name for name in names if re.match("_[a-z]", name)} for names in (defined, used))

    (own, used), (of_the_core, _) = private_attributes({part}), private_attributes({"handle", "batch", "fields"})
    assert "_session" in of_the_core and (used - own) & of_the_core == set()


def test_sampling_opens_no_file():
    found = {name for file in FILES if part_of(file) == "sampling" for name in imports(file.read_text())}
    for_files = (
        r"(io|mmap|pathlib|shutil|tempfile|posix\.(fcntl|mman)|diskreplay\.storage\.(write|system\.(files|locks)))\b"
    )
    assert found and [name for name in found if re.match(for_files, name)] == []


def test_a_folder_can_be_read_at_a_glance():
    modules = {(file.parent, file.stem) for file in FILES if file.stem != "__init__"}
    sizes = Counter(str(folder.relative_to(PACKAGE)) for folder, _ in modules)
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}
