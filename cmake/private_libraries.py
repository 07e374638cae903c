"""Make private copies of shared libraries, and bind binaries to those copies.

Headrace shares a process with pyarrow and other packages that carry other builds of the same
libraries. A new soname keeps the loader from taking one file for the other, but it still looks
symbols up by name: a library loaded with RTLD_GLOBAL, or by the program itself, would answer our
calls, and STB_GNU_UNIQUE symbols are merged across the process whatever the flags. So the copies
get new symbol names too. Our binaries are linked against the originals and renamed to match.
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

# Every binary has its own of these, made by the linker.
LINKER_SYMBOLS = {"_init", "_fini", "_end", "_edata", "__bss_start"}


@dataclass
class Plan:
    """The new name of each library and symbol."""

    sonames: dict[str, str]
    symbols: dict[str, str]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def dynamic_symbols(binary: Path, *flags: str) -> set[str]:
    rows = (line.split() for line in output_of("nm", "-D", "-P", *flags, binary).splitlines())
    # Type A is the name of a symbol version.
    return {name.partition("@")[0] for name, kind, *_ in rows if kind != "A"}


def make_plan(patchelf: str, libraries: list[Path], runtime: Path) -> Plan:
    # The tag follows the contents, so two builds of Headrace share only identical copies.
    digest = hashlib.sha256()
    for library in libraries:
        digest.update(library.read_bytes())
    tag = f"headrace_{digest.hexdigest()[:8]}"

    sonames = [output_of(patchelf, "--print-soname", library).strip() for library in libraries]
    symbols = set().union(*(dynamic_symbols(library, "--defined-only") for library in libraries))
    # What the C++ runtime defines has to stay one thing in the whole process.
    symbols -= dynamic_symbols(runtime, "--defined-only") | LINKER_SYMBOLS
    return Plan(
        sonames={soname: soname.replace(".so", f"-{tag}.so", 1) for soname in sonames},
        symbols={symbol: f"{symbol}.{tag}" for symbol in sorted(symbols)},
    )


def bind(patchelf: str, plan: Plan, binary: Path) -> None:
    if used := sorted(dynamic_symbols(binary) & plan.symbols.keys()):
        with tempfile.NamedTemporaryFile("w") as names:
            names.writelines(f"{symbol} {plan.symbols[symbol]}\n" for symbol in used)
            names.flush()
            output_of(patchelf, "--rename-dynamic-symbols", names.name, binary)
    flags = [word for pair in plan.sonames.items() for word in ("--replace-needed", *pair)]
    output_of(patchelf, *flags, binary)


def copy(patchelf: str, plan: Plan, libraries: list[Path], folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for library, soname in zip(libraries, plan.sonames.values(), strict=True):
        private = shutil.copyfile(library, folder / soname)
        bind(patchelf, plan, private)
        output_of(patchelf, "--set-soname", soname, private)
        output_of(patchelf, "--set-rpath", "$ORIGIN", private)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patchelf", required=True)
    parser.add_argument("--plan", type=Path, required=True, help="written by copy, read by bind")
    commands = parser.add_subparsers(dest="command", required=True)
    copier = commands.add_parser("copy")
    copier.add_argument("--runtime", type=Path, required=True, help="the C++ standard library")
    copier.add_argument("folder", type=Path)
    copier.add_argument("libraries", type=Path, nargs="+")
    commands.add_parser("bind").add_argument("binary", type=Path)
    args = parser.parse_args()

    if args.command == "copy":
        plan = make_plan(args.patchelf, args.libraries, args.runtime)
        copy(args.patchelf, plan, args.libraries, args.folder)
        args.plan.write_text(json.dumps(asdict(plan)))
    else:
        bind(args.patchelf, Plan(**json.loads(args.plan.read_text())), args.binary)


if __name__ == "__main__":
    main()
