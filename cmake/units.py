"""Group a folder's sources into units that are compiled as one, and print what to compile.

Most of the time of a file goes to headers and their templates, which a unit pays for once. Two
files share one only if neither mentions a name that is private to the other, so each means what it
does alone.
"""

import itertools
import os
import re
import sys
from pathlib import Path

MOST_FILES = 8
# What would reach the files that follow, other than by a name.
ALONE = re.compile(
    r"^(#\s*(define|undef)|using (namespace|enum)|enum (?!class)|\S.*[^:]\boperator\b)", re.M
)
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.M | re.S)
ALIAS = re.compile(r"^(?:using|namespace) (\w+) =|^using \S+::(\w+);", re.M)
DECLARED = re.compile(r"(?:class|struct|concept) (\w+)|(\w+) ?[(={;\[]")
NOT_CODE = re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"')
MACRO = re.compile(r"[A-Z_]{2,}")


class Source:
    def __init__(self, path: Path) -> None:
        self.path, text = path, path.read_text()
        self.is_alone = bool(ALONE.search(text))
        # A member's name cannot be taken for a private one.
        self.mentioned = set(re.findall(r"(?<![.:\w])(?<!->)\w+", NOT_CODE.sub("", text)))
        self.private = {"".join(names) for names in ALIAS.findall(text)}
        for line in "".join(UNNAMED_NAMESPACE.findall(text)).splitlines():
            while "<" in line and (bare := re.sub(r"<[^<>]*>", "", line)) != line:
                line = bare
            found = DECLARED.search(line) if re.match(r"[\w\[]", line) else None
            if found and not MACRO.fullmatch(name := found[1] or found[2]):
                self.private.add(name)

    def suits(self, other: "Source") -> bool:
        clash = self.private & other.mentioned or other.private & self.mentioned
        return not (self.is_alone or other.is_alone or clash)


def group(sources: list[Source]) -> list[list[Source]]:
    units: list[list[Source]] = []
    for source in sources:
        fitting = (x for x in units if len(x) < MOST_FILES and all(map(source.suits, x)))
        if (unit := next(fitting, None)) is None:
            units.append(unit := [])
        unit.append(source)
    return units


def main(folder: Path, paths: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    compiled = []
    ordered = sorted(paths, key=lambda path: (path.parent, path.name))
    for _, neighbours in itertools.groupby(ordered, lambda path: path.parent):
        for first, *others in group(list(map(Source, neighbours))):
            compiled.append(first.path)
            if not others:
                continue
            unit = compiled[-1] = folder / "-".join(first.path.parts[-2:])
            # By relative paths, so that ccache serves other checkouts too.
            names = (os.path.relpath(each.path, folder) for each in (first, *others))
            text = "".join(f'#include "{name}"\n' for name in names)
            if not unit.exists() or unit.read_text() != text:
                unit.write_text(text)
    print(*compiled, sep=";", end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(each).resolve() for each in sys.argv[2:]])
