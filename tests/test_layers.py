"""Holds the includes to the architecture: folders form layers, and public headers stand alone."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# A folder may include itself and those before it.
LAYERS = [
    "core",
    "storage",
    "device",
    "comm",
    "runtime",
    "data",
    "features",
    "embedding",
    "model",
    "forest",
    "neural",
    "catalog",
    "cli",
]
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
STANDARD_HEADER = re.compile(r"[a-z_]+")


def includes(folder):
    """Yield each file under the folder with each header that it names."""
    for path in sorted([*folder.rglob("*.h"), *folder.rglob("*.cc"), *folder.rglob("*.cu")]):
        for header in INCLUDE.findall(path.read_text()):
            yield path.relative_to(folder), header


def layer_violations(src):
    for path, header in includes(src):
        layer, included = path.parts[0], header.split("/")[0]
        if layer not in LAYERS:
            yield f"{path} is in no layer"
        elif ".." in header or included in LAYERS[LAYERS.index(layer) + 1 :]:
            yield f"{path} includes {header}"


def public_violations(include):
    for path, header in includes(include):
        public = header.startswith("headrace/") and ".." not in header
        if not public and not STANDARD_HEADER.fullmatch(header):
            yield f"{path} includes {header}"


def test_a_folder_includes_only_the_layers_before_it():
    assert any(includes(ROOT / "src"))
    assert list(layer_violations(ROOT / "src")) == []


def test_public_headers_include_only_each_other_and_the_standard_library():
    assert any(includes(ROOT / "include"))
    assert list(public_violations(ROOT / "include")) == []


@pytest.mark.parametrize(
    ("check", "path", "header"),
    [
        (layer_violations, "core/a.cc", '"storage/b.h"'),
        (layer_violations, "comm/gloo/a.h", "<runtime/b.h>"),
        (layer_violations, "core/a.cc", '"../storage/b.h"'),
        (layer_violations, "misc/a.cc", "<vector>"),
        (public_violations, "headrace/a.h", '"core/error.h"'),
        (public_violations, "headrace/a.h", "<xxhash.h>"),
        (public_violations, "headrace/a.h", "<arrow/api.h>"),
    ],
)
def test_a_wrong_include_is_found(tmp_path, check, path, header):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f"#include {header}\n")
    assert len(list(check(tmp_path))) == 1


def defined_types(text):
    """Yield the full name of each type that a header defines in the project's namespaces."""
    scopes = []
    for line in text.splitlines():
        if opened := re.fullmatch(r"namespace (\S+) \{", line):
            scopes = [opened[1]] if opened[1].startswith("headrace") else [*scopes, opened[1]]
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif defined := re.match(r"(?:class|struct|enum class) (\w+) (?:final )?[:{]", line):
            yield "::".join([*scopes, defined[1]])


def test_no_two_headers_define_a_type_of_the_same_name():
    """The linker would silently take one's members for the other's."""
    headers = [*(ROOT / "src").rglob("*.h"), *(ROOT / "include").rglob("*.h")]
    names = [name for path in headers for name in defined_types(path.read_text())]
    assert len(names) > 100
    assert {name for name in names if names.count(name) > 1} == set()


def test_a_type_has_one_name_however_its_namespace_is_opened():
    lines = ["namespace arrow {", "class A;", "}", "namespace headrace {", "namespace detail {"]
    lines += ["struct A {};", "}  // namespace detail", "class A final : B {};"]
    lines += ["}  // namespace headrace", "namespace headrace::detail {", "enum class A {};"]
    names = ["headrace::detail::A", "headrace::A", "headrace::detail::A"]
    assert list(defined_types("\n".join(lines))) == names
