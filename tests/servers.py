"""Real PostgreSQL, S3 and MLflow servers, on loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
import requests
from pyarrow import fs

from tests.conftest import PLAIN_ENVIRONMENT
from tests.processes import free_port, running, wait_for
from trainables.storage.location import locate

# With characters that people paste into a URL without escaping them.
DATABASE_PASSWORD = "pg/s3cr@t#1"
S3_SECRET = "s3-s3cret-key"


def succeeds(call, *faults):
    with suppress(*faults):
        call()
        return True
    return False


class Postgres:
    def __init__(self, scratch):
        self.programs, self.data, self.port = (
            max(Path("/usr/lib/postgresql").glob("*/bin")),
            scratch / "data",
            free_port(),
        )
        # PostgreSQL refuses to run as root.
        self.as_user = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}
        (scratch / "password").write_text(DATABASE_PASSWORD)
        if self.as_user:
            shutil.chown(scratch, "postgres")
        login = ["-U", "user", "-A", "scram-sha-256", "--pwfile", scratch / "password"]
        create = [self.programs / "initdb", self.data, *login, "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **self.as_user)

    def start(self):
        self._control("start", "-l", self.data / "log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''")

    def stop(self):
        self._control("stop", "-m", "immediate")

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _control(self, *arguments):
        command = [self.programs / "pg_ctl", "-D", self.data, "--wait", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self.as_user)


@pytest.fixture(scope="session")
def postgres():
    with tempfile.TemporaryDirectory() as scratch:
        server = Postgres(Path(scratch))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def database(postgres, monkeypatch):
    """The URL of an empty database, without its password. Commands do not inherit that."""
    name = f"d{uuid.uuid4().hex}"
    with _connect(postgres.port) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("PGPASSWORD", DATABASE_PASSWORD)
    return f"postgresql://user@127.0.0.1:{postgres.port}/{name}"


def _connect(port):
    return psycopg.connect(f"postgresql://user@127.0.0.1:{port}/postgres", password=DATABASE_PASSWORD, autocommit=True)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    home = tmp_path_factory.mktemp("s3")
    user = {"name": "user", "credentials": [{"accessKey": "key", "secretKey": S3_SECRET}], "actions": ["Admin"]}
    (home / "users.json").write_text(json.dumps({"identities": [user]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")} | {"s3.port.iceberg": 0}
    command = ["weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3.config=users.json", "-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    os.environ.update(variables)
    PLAIN_ENVIRONMENT.update(variables)
    with running([*command, *(f"-{name}={port}" for name, port in ports.items())], cwd=home, stderr=subprocess.DEVNULL):
        wait_for(lambda: succeeds(lambda: requests.get(variables["AWS_ENDPOINT_URL"]), requests.ConnectionError))
        store = fs.FileSystem.from_uri("s3://studies?allow_bucket_creation=true")[0]
        wait_for(lambda: succeeds(lambda: store.create_dir("studies"), OSError))
        wait_for(lambda: succeeds(lambda: locate("s3://studies/ready").write_bytes(b"yes" * 1000), OSError))
        yield


@pytest.fixture
def s3(s3_server):
    """An empty folder."""
    return locate(f"s3://studies/{uuid.uuid4().hex[:8]} é+%20")


@contextmanager
def mlflow_server(home, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    home.mkdir(exist_ok=True)
    with running(command, cwd=home, env=environment, stderr=subprocess.DEVNULL):
        url = f"http://127.0.0.1:{port}"
        wait_for(lambda: succeeds(lambda: requests.get(f"{url}/health"), requests.ConnectionError))
        yield url
