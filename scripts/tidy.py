"""Run clang-tidy in parallel, skipping files that passed before and whose inputs are unchanged."""

import argparse
import functools
import hashlib
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# For files that the build does not compile, such as examples: they see only the public headers.
PUBLIC_COMMAND = ["c++", "-std=c++20", f"-I{ROOT / 'include'}"]
NEED_CUDA = (ROOT / "src/device/cuda", ROOT / "src/comm/nccl")


def compile_commands(build: Path) -> dict[Path, list[str]]:
    """Return each source's compiler and flags, without its input and output."""
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        commands[Path(entry["file"]).resolve()] = words[: words.index("-o")]
    return commands


def units_of(commands: dict[Path, list[str]], build: Path) -> dict[Path, Path]:
    """Return the unit of each source that is compiled together with others."""
    folder = (build / "units").resolve()
    return {
        (folder / line.split('"')[1]).resolve(): unit
        for unit in commands
        if unit.parent == folder
        for line in unit.read_text().splitlines()
    }


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def fingerprint(source: Path, command: list[str], version: str) -> str:
    """Hash all that decides the result: the tool, its settings, the flags and every header."""
    rule = subprocess.run([*command, "-M", source], capture_output=True, text=True).stdout
    inputs = [*shlex.split(rule.replace("\\\n", " "))[1:], str(source), str(ROOT / ".clang-tidy")]
    parts = [version, *command, *map(digest_of, inputs)]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def check(source: Path, command: list[str], version: str, cache: Path) -> bool:
    stamp = cache / fingerprint(source, command, version)
    if stamp.exists():
        return True
    # Warnings are the compiler's job, and clang does not know all of GCC's flags.
    settings = f"--config-file={ROOT / '.clang-tidy'}"
    tidy = ["clang-tidy", "--quiet", settings, str(source), "--", *command[1:], "-w"]
    result = subprocess.run(tidy, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="holds compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()

    commands = compile_commands(args.build)
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    cache = args.build / "tidy-passed"
    cache.mkdir(exist_ok=True)

    def passes(source: Path) -> bool:
        if source not in commands and source.parent in NEED_CUDA:
            print(f"clang-tidy: {source.relative_to(ROOT)} is left out of a build without CUDA")
            return True
        # A back end that this build does not use sees the engine's headers too.
        engine = [f"-I{ROOT / 'src'}"] * source.is_relative_to(ROOT / "src")
        return check(source, commands.get(source, PUBLIC_COMMAND + engine), version, cache)

    units = units_of(commands, args.build)
    wanted = [units.get(source.resolve(), source.resolve()) for source in args.sources]
    distinct = list(dict.fromkeys(wanted))
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = dict(zip(distinct, pool.map(passes, distinct), strict=True))
    passed = sum(verdicts[source] for source in wanted)
    print(f"clang-tidy: {passed} of {len(args.sources)} files pass")
    sys.exit(0 if passed == len(args.sources) else 1)


if __name__ == "__main__":
    main()
