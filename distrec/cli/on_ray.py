"""`distrec submit`. Ray's own command exits 1 for every failure and 0 for a stopped job, so a scheduler is misled."""

import asyncio
import shlex
import time
from contextlib import suppress

from ray.exceptions import RayError
from ray.job_submission import JobStatus, JobSubmissionClient

from distrec.runtime.errors import ClusterError, InputError, without_credentials

_POLL_SECONDS = 1
_STOPPED = 130  # as of a command that is interrupted


def submit(command: list[str], address: str | None, working_dir: str | None) -> int:
    """Runs the command as a Ray job, shows its output, and returns its exit status. An interrupt stops the job."""
    if not command:
        raise InputError("No command is given. Write it after --, as in `-- python -m distrec nightly`.")
    try:
        client = JobSubmissionClient(address)
        job = client.submit_job(
            entrypoint=shlex.join(command), runtime_env={"working_dir": working_dir} if working_dir else None
        )
        try:
            with suppress(Exception):  # the job goes on without its reader
                asyncio.run(_show_output(client, job))
            while not (info := client.get_job_info(job)).status.is_terminal():
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            client.stop_job(job)
            raise
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise ClusterError(f"The cluster's Jobs API cannot be used: {error}") from None
    print(f"The job {job} has {info.status.value.lower()}.", flush=True)
    if info.status != JobStatus.FAILED:
        return 0 if info.status == JobStatus.SUCCEEDED else _STOPPED
    if not (status := info.driver_exit_code):
        raise ClusterError(f"Ray could not run the job: {info.message}")
    return status if status > 0 else 128 - status  # as a shell tells of a signal


async def _show_output(client: JobSubmissionClient, job: str) -> None:
    async for lines in client.tail_job_logs(job):
        print(without_credentials(lines), end="", flush=True)
