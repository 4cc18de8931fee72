"""moto's S3 server on loopback, with one bucket."""

import sys

import httpx

from allocator.runtime.child_process import ChildProcess
from tests.support.redis_servers import free_port
from tests.support.waiting import wait_for


class S3Server:
    """`env` has credentials, so that no client looks for any, and a folder for the copies of files."""

    url = "s3://journals/site"

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        port = free_port()
        endpoint = f"http://127.0.0.1:{port}"
        self.env = {
            "AWS_ENDPOINT": endpoint,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
        self._child = ChildProcess(command, folder / "s3.log", cwd=folder, env=self.env)
        self.pid = self._child.process.pid
        wait_for(lambda: "Running on" in (folder / "s3.log").read_text() or not self._child.running, 60)
        httpx.put(f"{endpoint}/journals", trust_env=False, timeout=60).raise_for_status()

    def stop(self):
        self._child.stop()
