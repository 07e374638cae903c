"""Make the running virtual environment use this checkout and a build of it, without a wheel."""

import sys
import sysconfig
from pathlib import Path

# The package is imported from the checkout, so edits are live. Only its native module is elsewhere.
FINDER = """\
import sys
from importlib.machinery import PathFinder


class NativeFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{build!r}]) if name == "headrace._native" else None


sys.meta_path.insert(0, NativeFinder)
"""


def main(build: Path) -> None:
    if sys.prefix == sys.base_prefix:
        sys.exit(f"{sys.executable} is not in a virtual environment. Run `make build` instead.")
    sources = Path(__file__).resolve().parents[1] / "python"
    site = Path(sysconfig.get_path("purelib"))
    (site / "_headrace_build.py").write_text(FINDER.format(build=str(build)))
    (site / "headrace.pth").write_text(f"{sources}\nimport _headrace_build\n")
    command = Path(sysconfig.get_path("scripts")) / "headrace"
    command.unlink(missing_ok=True)
    command.symlink_to(build / "bin" / "headrace")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
