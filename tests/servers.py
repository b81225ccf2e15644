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


@pytest.fixture(scope="session")
def postgres_port():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    # PostgreSQL refuses to run as root.
    as_user = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as scratch:
        password, data, port = Path(scratch, "password"), Path(scratch, "data"), free_port()
        password.write_text(DATABASE_PASSWORD)
        if as_user:
            shutil.chown(scratch, "postgres")
        create = [programs / "initdb", data, "-U", "user", "-A", "scram-sha-256", "-E", "UTF8", "--pwfile", password]
        subprocess.run([*create, "--no-sync"], check=True, capture_output=True, **as_user)
        with running([programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""], **as_user) as server:
            wait_for(lambda: succeeds(lambda: _connect(port).close(), psycopg.OperationalError))
            yield port
            server.send_signal(3)
            server.wait(30)


@pytest.fixture
def database(postgres_port, monkeypatch):
    """The URL of an empty database, without its password. Commands do not inherit that."""
    name = f"d{uuid.uuid4().hex}"
    with _connect(postgres_port) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("PGPASSWORD", DATABASE_PASSWORD)
    return f"postgresql://user@127.0.0.1:{postgres_port}/{name}"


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
