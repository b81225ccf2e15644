"""A study as a job on a cluster, through Ray's Jobs API."""

import asyncio
import logging
import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from study.no_telemetry import NO_REPORTING
from study.record.servers import chosen_servers, split_password
from trainables.errors import InputError
from trainables.storage.files import cache_folder, digest, read_json_if_present, write_json
from trainables.storage.location import Location

OUT_TAG = "fairtrial.out"
# Ray sends SIGTERM, and SIGKILL after this long.
SECONDS_TO_WIND_UP = 7
SECONDS_TO_STOP = 60


def remembered_address(out: Location) -> str | None:
    """Where this user last submitted the study to."""
    return read_json_if_present(_memo(out))


class StudyJobs:
    """The jobs that have run one study on one cluster."""

    def __init__(self, out: Location, address: str | None) -> None:
        address = address or remembered_address(out)
        if not address or not address.startswith(("http://", "https://")) or "@" in address:
            raise InputError("--address: give the URL of Ray's dashboard, such as http://127.0.0.1:8265.")
        self.out, self.address = out, address.rstrip("/")
        # Ray's client narrates each upload and connection.
        logging.disable(logging.INFO)
        # Ray's client would follow these instead of the address that it is given.
        for variable in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            os.environ.pop(variable, None)
        with self._explained():
            self.client = JobSubmissionClient(self.address)

    def submit(self, pack: Callable[[Path], None], arguments: list[str]) -> str:
        """`pack` fills the job's working folder, and `arguments` are those of `fairtrial` there."""
        earlier = self._all()
        if active := [job for job in earlier if not job.status.is_terminal()]:
            raise InputError(f"This study is running already, as the job {active[0].submission_id}.")
        # Two submissions at the same moment get the same id, and Ray refuses the second.
        number = 1 + max((int(str(job.submission_id).rpartition("-")[2]) for job in earlier), default=0)
        settings = NO_REPORTING | {"RAY_JOB_STOP_WAIT_TIME_S": str(SECONDS_TO_WIND_UP)}
        with tempfile.TemporaryDirectory() as working_dir, self._explained():
            pack(Path(working_dir))
            job = self.client.submit_job(
                entrypoint="exec " + shlex.join(["python", "-m", "study", *arguments]),
                submission_id=f"fairtrial-{digest(str(self.out))}-{number}",
                runtime_env={"working_dir": working_dir, "env_vars": settings},
                metadata={OUT_TAG: str(self.out)},
            )
        write_json(_memo(self.out), self.address)
        return job

    def latest(self) -> JobDetails:
        if not (jobs := self._all()):
            raise InputError(f"The cluster at {self.address} has no job for {self.out}.")
        return max(jobs, key=lambda job: job.start_time or 0)

    def show_logs(self, show: Callable[[str], None], follow: bool) -> JobStatus:
        """Returns the job's status after the last line."""
        job = str(self.latest().submission_id)

        async def tail() -> None:
            async for lines in self.client.tail_job_logs(job):
                show(lines)

        with self._explained():
            if follow:
                asyncio.run(tail())
            else:
                show(self.client.get_job_logs(job))
            return self.client.get_job_status(job)

    def stop(self) -> JobStatus:
        job, deadline = str(self.latest().submission_id), time.monotonic() + SECONDS_TO_STOP
        with self._explained():
            self.client.stop_job(job)
            while not (status := self.client.get_job_status(job)).is_terminal():
                if time.monotonic() > deadline:
                    raise InputError(f"The job {job} has been told to stop, but is still {status.value.lower()}.")
                time.sleep(0.2)
        return status

    def _all(self) -> list[JobDetails]:
        with self._explained():
            return [job for job in self.client.list_jobs() if (job.metadata or {}).get(OUT_TAG) == str(self.out)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"The cluster at {self.address} did not accept this machine's token. "
                "Put the cluster's token in ~/.ray/auth_token, or in RAY_AUTH_TOKEN."
            ) from None
        except (ConnectionError, requests.RequestException):
            raise InputError(f"--address: no Ray dashboard answers at {self.address}.") from None
        except RuntimeError as error:
            last_line = str(error).rstrip(" .\n").splitlines()[-1]
            raise InputError(f"The cluster refused: {last_line}") from None


def server_arguments(record: str | None, mlflow: str | None) -> list[str]:
    """Ray shows a job's command and environment in its dashboard and logs, so they must hold no password."""
    arguments = []
    variables = {"record": "PGPASSWORD or ~/.pgpass", "mlflow": "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"}
    for option, url in {"record": record, "mlflow": mlflow}.items():
        if url and split_password(url)[2]:
            raise InputError(
                f"--{option}: Ray would log this password. Leave it out, and set {variables[option]} on the head."
            )
        arguments += [f"--{option}={url}"] if url else []
    # Refuses here what the job would refuse.
    chosen_servers(record, mlflow)
    return arguments


def _memo(out: Location) -> Path:
    return cache_folder() / "submitted" / f"{digest(str(out))}.json"
