"""Runs a command, then prints its time and peak memory as JSON: launcher.py LIMIT COMMAND...

Linux starts a child's `ru_maxrss` at the peak of the process that started it. This one imports
next to nothing, so any figure above its own 10 MiB or so is the command's.
"""

import json
import os
import select
import signal
import sys
import time


def status_mib(path: str, key: str) -> float:
    """Read a size from a file of /proc. A process that has just ended lists none."""
    with open(path) as file:
        return next((int(line.split()[1]) / 1024 for line in file if line.startswith(key)), 0.0)


def watch(pid: int, deadline: float) -> str | None:
    """Wait for the process to end, or return why it must. The machine must not run out first."""
    memory_mib = 0.9 * status_mib("/proc/meminfo", "MemAvailable")
    handle = os.pidfd_open(pid)
    while not select.select([handle], [], [], 0.1)[0]:
        if time.perf_counter() > deadline:
            return "stopped at the time limit"
        if status_mib(f"/proc/{pid}/status", "VmRSS") > memory_mib:
            return "out of memory"
    return None


def main() -> None:
    limit, command = float(sys.argv[1]), sys.argv[2:]
    start = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ)
    stopped = watch(pid, start + limit)
    if stopped:
        os.kill(pid, signal.SIGKILL)
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - start
    code = os.waitstatus_to_exitcode(status)
    if code == -signal.SIGKILL and not stopped:
        stopped = "killed, probably out of memory"
    result = {"seconds": seconds, "peak_mib": usage.ru_maxrss / 1024, "stopped": stopped}
    print("\n" + json.dumps(result | {"code": code}))


if __name__ == "__main__":
    main()
