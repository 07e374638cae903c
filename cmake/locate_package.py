"""Print a Python package's folder, then its licence files, as a CMake list."""

import sys
from importlib import metadata


def main(name: str) -> None:
    try:
        package = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        sys.exit(
            f"{sys.executable} has no package '{name}', which the build needs. Run `make build`, "
            "or install it and configure with -DPython_EXECUTABLE set to that Python."
        )
    notices = [file for file in package.files or [] if file.name.startswith(("LICENSE", "NOTICE"))]
    print(";".join(str(package.locate_file(path)) for path in [name, *map(str, notices)]))


if __name__ == "__main__":
    main(sys.argv[1])
