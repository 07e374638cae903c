"""Real S3, Redis and ssh servers and an emulator of GCS, on loopback."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time

import pyarrow.fs

from tests.python.support import started

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}


def free_ports(count):
    """Below the range that Linux hands out, so that no other socket is given one meanwhile."""
    ports = set()
    while len(ports) < count:
        port = 10_000 + secrets.randbelow(22_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def once_up(attempt, server, log):
    deadline = time.monotonic() + 120
    while True:
        try:
            return attempt()
        except OSError:
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)


def make_bucket(files):
    files.create_dir("bucket")
    with files.open_output_stream("bucket/ready") as out:
        out.write(b"yes")


@contextlib.contextmanager
def s3(folder):
    """Yield the scheme, the variables that lead to the server, and pyarrow's own client of it."""
    weed = shutil.which("weed")
    assert weed, "SeaweedFS is not on PATH. `make test` installs it."
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1"}
    flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 128, "volume.max": 20}
    flags |= {"volume.minFreeSpace": "10MiB", "s3.port.iceberg": 0}
    line = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in (flags | ports).items())]
    endpoint, log = f"http://127.0.0.1:{ports['s3.port']}", folder / "log"
    variables = KEYS | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        log.open("w") as out,
        started(
            line, stdout=out, stderr=subprocess.STDOUT, env=os.environ | KEYS, cwd=folder
        ) as server,
    ):
        once_up(
            lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close(), server, log
        )
        access_key, secret_key = KEYS.values()
        files = pyarrow.fs.S3FileSystem(
            access_key=access_key,
            secret_key=secret_key,
            region="us-east-1",
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )
        once_up(lambda: make_bucket(files), server, log)
        yield "s3", variables, files


@contextlib.contextmanager
def gcs(folder):
    (port,) = free_ports(1)
    line = [
        sys.executable,
        "-m",
        "gcp_storage_emulator",
        "start",
        "--host=127.0.0.1",
        f"--port={port}",
        "--in-memory",
        "--default-bucket=bucket",
    ]
    log = folder / "log"
    with (
        log.open("w") as out,
        started(line, stdout=out, stderr=subprocess.STDOUT, cwd=folder) as server,
    ):
        once_up(lambda: socket.create_connection(("127.0.0.1", port)).close(), server, log)
        files = pyarrow.fs.GcsFileSystem(
            anonymous=True, scheme="http", endpoint_override=f"127.0.0.1:{port}"
        )
        yield "gs", {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}, files


@contextlib.contextmanager
def redis(folder, *options, port=None):
    """Yield the port and the process."""
    program = shutil.which("redis-server")
    assert program, "redis-server is not on PATH. `make test` installs it."
    port, log = port or free_ports(1)[0], folder / "log"
    line = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with log.open("w") as out, started(line, stdout=out, cwd=folder) as server:
        once_up(lambda: socket.create_connection(("127.0.0.1", port)).close(), server, log)
        yield port, server


@contextlib.contextmanager
def ssh(folder):
    """Yield the flags and the variables with which `headrace run` reaches 127.0.0.2."""
    program = shutil.which("sshd")
    assert program, "sshd is not on PATH. `make test` installs it."
    (port,), log, key = free_ports(1), folder / "log", folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    settings = {"ListenAddress": f"127.0.0.2:{port}", "HostKey": key, "PidFile": "none"}
    settings |= {"AuthorizedKeysFile": f"{key}.pub", "StrictModes": "no", "UsePAM": "no"}
    line = [program, "-De", "-f/dev/null", *(f"-o{name}={x}" for name, x in settings.items())]
    if os.geteuid() == 0:
        # As root it wants a user and a folder of its own, which only its mount namespace gets.
        users = "root:*:0:0::/root:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n"
        (folder / "passwd").write_text(users)
        mounts = (
            'mount --bind passwd /etc/passwd; mount -t tmpfs none /run; mkdir /run/sshd; exec "$@"'
        )
        line = ["unshare", "--mount", "sh", "-ec", mounts, "sh", *line]
    (folder / "known").write_text(f"[127.0.0.2]:{port} {(folder / 'key.pub').read_text()}")
    client = f'exec {shutil.which("ssh")} -F /dev/null -oUserKnownHostsFile={folder}/known "$@"'
    (folder / "ssh").write_text(f"#!/bin/sh\n{client}\n")
    (folder / "ssh").chmod(0o755)
    with log.open("w") as out, started(line, stderr=out, cwd=folder) as server:
        once_up(lambda: socket.create_connection(("127.0.0.2", port)).close(), server, log)
        flags = ["-p", port, "-i", key, "--network-interface", "lo"]
        yield flags, {"PATH": f"{folder}:{os.environ['PATH']}"}
