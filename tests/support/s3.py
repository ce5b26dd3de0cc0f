"""A real S3 server on loopback: one SeaweedFS for the whole test run, and a bucket for each test."""

import contextlib
import fcntl
import http.client
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.cli import ROOT, TIMEOUT_S

KEY, SECRET = "testing-key-id", "testing-secret-0123456789"
# Nothing can listen there, so it is the endpoint of the tests that should make no request.
NO_PORT = 0
# The first process of a test run sets this, and the workers inherit it.
_FOLDER = "ACTIVE_GRAPH_TEST_S3"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def need_modules(*modules):
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        pytest.skip(f"not installed: {', '.join(missing)}")


def variables(port):
    """Nothing that is given these can reach AWS, a metadata service, a proxy or the user's own profiles."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }


def prepare(config):
    """Called once, before the workers start. The server is launched only if a chosen test needs it."""
    folder = Path(tempfile.mkdtemp(prefix="ag-s3-"))
    os.environ[_FOLDER] = str(folder)

    def stop():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
        # SeaweedFS has no option for where these go.
        for name, port in json.loads((folder / "ports").read_text()).items() if (folder / "ports").exists() else ():
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

    config.add_cleanup(stop)


@contextlib.contextmanager
def _turn():
    folder = Path(os.environ[_FOLDER])
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def launch():
    """Whether there is a server. It takes no writes for its first 15 s, which other tests can use."""
    weed = shutil.which("weed") or shutil.which("weed", path=ROOT / ".tools" / "seaweedfs" / "bin")
    with _turn() as folder:
        if weed and not (folder / "pid").exists():
            _start(weed, folder)
    return bool(weed)


def server_port():
    need_modules("boto3")
    if not launch():
        pytest.skip("the S3 tests need SeaweedFS: `weed` is not on PATH, nor in .tools/seaweedfs/bin")
    with _turn() as folder:
        ports = json.loads((folder / "ports").read_text())
        if not (folder / "awaited").exists():
            (folder / "awaited").touch()
            _await(ports, folder)
    return ports["s3.port"]


def _start(weed, folder):
    with contextlib.ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in _PORTS}
    (folder / "ports").write_text(json.dumps(ports))
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 1000,
        "volume.minFreeSpace": 0,
        "filer.collection": "tests",
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.ip.bind": "127.0.0.1",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "s3.config": folder / "users.json",
    }
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(
            [weed, f"-logdir={folder}", "server", *(f"-{name}={value}" for name, value in options.items())],
            cwd=folder,
            env={"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    (folder / "pid").write_text(str(server.pid))


def _await(ports, folder):
    from botocore.exceptions import BotoCoreError, ClientError

    probe, deadline = client(ports["s3.port"]), time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(BotoCoreError, ClientError):
            if not probe.list_buckets().get("Buckets"):
                _share_one_volume(ports["filer.port"])
                probe.create_bucket(Bucket="probe")
            probe.put_object(Bucket="probe", Key="probe", Body=b"x")
            return
        time.sleep(0.1)
    raise AssertionError(f"SeaweedFS did not start:\n{(folder / 'log').read_text()[-3000:]}")


def _share_one_volume(filer_port):
    """Or each bucket would wait for a volume of its own."""
    rules = json.dumps({"locations": [{"locationPrefix": "/buckets/", "collection": "tests"}]})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", filer_port, timeout=TIMEOUT_S)) as filer:
        filer.request("PUT", "/etc/seaweedfs/filer.conf", rules)
        assert filer.getresponse().status == 201


def client(port):
    import boto3
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return boto3.Session(KEY, SECRET, region_name="us-east-1").client(
        "s3", endpoint_url=f"http://127.0.0.1:{port}", config=config
    )


class Bucket:
    def __init__(self, s3, port):
        self.s3, self.port, self.name = s3, port, f"test-{os.urandom(6).hex()}"
        self.url = f"s3://{self.name}"
        s3.create_bucket(Bucket=self.name)

    def keep_versions(self):
        self.s3.put_bucket_versioning(Bucket=self.name, VersioningConfiguration={"Status": "Enabled"})

    def names(self, part=""):
        listed = self.s3.list_objects_v2(Bucket=self.name).get("Contents", [])
        return [entry["Key"] for entry in listed if part in entry["Key"]]

    def uploads(self):
        return self.s3.list_multipart_uploads(Bucket=self.name).get("Uploads", [])

    def read(self, key, **version):
        return self.s3.get_object(Bucket=self.name, Key=key, **version)["Body"].read()

    def write(self, key, data):
        self.s3.put_object(Bucket=self.name, Key=key, Body=data)

    def remove(self, key):
        self.s3.delete_object(Bucket=self.name, Key=key)

    def damage(self, key):
        data = bytearray(self.read(key))
        data[len(data) // 2] ^= 1
        self.write(key, bytes(data))

    def holding(self, word):
        """Old versions included."""
        versions = self.s3.list_object_versions(Bucket=self.name).get("Versions", [])
        return [v["Key"] for v in versions if word.encode() in self.read(v["Key"], VersionId=v["VersionId"])]
