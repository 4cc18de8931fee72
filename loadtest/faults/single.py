"""Faults of one Redis: the embedded one, or one that two servers share."""

import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote

import psutil
from redis import Redis

from allocator.service.journal.drain import LEASE_SECONDS
from allocator.store.subjects import ASSIGN, EVENTS
from loadtest.faults.ledger import KEY
from loadtest.faults.proxy import Proxy
from loadtest.faults.rig import Rig
from loadtest.report import Failed
from tests.support.redis_servers import RedisServer, frozen
from tests.support.s3 import S3Server
from tests.support.server import Server, has_ended
from tests.support.stocked import succeeds
from tests.support.trial import counted_and_recounted

# If any of it were applied, everything would be gone.
TORN_TRANSACTION = b"*1\r\n$5\r\nMULTI\r\n*1\r\n$8\r\nFLUSHALL\r\n*1\r\n$4\r\nEX"
SKEW = 3 * 86_400
SKEWED_CLOCK = f"import time, time_machine\ntime_machine.travel(time.time() + {SKEW}).start()\n"


class Single(Rig):
    def redis_process(self) -> psutil.Process:
        raise NotImplementedError

    def redis(self) -> Redis:
        return Redis.from_url(self.redis_url, socket_timeout=60)

    def freeze_redis(self) -> None:
        with frozen(self.redis_process().pid):
            self.await_failure("no answer in time")

    def flush_scripts(self) -> None:
        with self.redis() as redis:
            redis.script_flush()

    def fill_memory(self) -> None:
        with self.redis() as redis:
            redis.config_set("maxmemory", redis.info("memory")["used_memory"] // 2)
            self.await_failure("memory is full")
            redis.config_set("maxmemory", 0)


class Embedded(Single):
    TITLE = "Embedded Redis, two workers"
    FAULTS = (
        *("kill_worker", "kill_supervisor", "kill_redis", "kill_server"),
        *("freeze_redis", "flush_scripts", "fill_memory", "fill_disk", "tear_file"),
        *("kill_drain", "fill_journal_disk"),
    )

    def build(self) -> None:
        self.server = self.serve("--workers", 2)

    @property
    def redis_url(self) -> str:  # type: ignore[override]
        [path] = {own.laddr for own in self.redis_process().net_connections("unix") if own.laddr}
        return f"unix://{quote(path)}"

    def redis_process(self) -> psutil.Process:
        return self.until(self.server.redis)

    def _append_only_file(self) -> Path:
        folder: Path = self.server.data_dir / "redis" / "appendonlydir"
        return max(folder.glob("*.incr.aof"), key=lambda path: int(path.name.split(".")[-3]))

    def kill_redis(self) -> None:
        self.redis_process().kill()

    def kill_supervisor(self) -> None:
        """Its children are left to notice, while the next server starts."""
        workers = self.server.workers()
        self.server.process.kill()
        self.server.process.wait()
        self.until(lambda: all(map(has_ended, workers)))
        self.server.start()

    def fill_disk(self) -> None:
        """The file cannot grow: Redis dies in the middle of a write, and its successor only reads."""
        redis, supervisor = self.redis_process(), psutil.Process(self.server.process.pid)
        before = _, hard = supervisor.rlimit(psutil.RLIMIT_FSIZE)
        size = max(self._append_only_file().stat().st_size, 10 * len(self.server.log)) + 1000
        reports = self.server.log.count("File too large")
        for process in (supervisor, redis):
            process.rlimit(psutil.RLIMIT_CORE, (0, 0))
            process.rlimit(psutil.RLIMIT_FSIZE, (size, hard))
        self.until(lambda: self.server.log.count("File too large") > reports)
        self.await_failure("disk is full")
        for process in (self.redis_process(), supervisor):
            process.rlimit(psutil.RLIMIT_FSIZE, before)

    def fill_journal_disk(self) -> None:
        """No file of the drain's can grow. That raises the alarm, and requests are still answered."""
        drain = self.until(self.server.drain)
        before = _, hard = drain.rlimit(psutil.RLIMIT_FSIZE)
        drain.rlimit(psutil.RLIMIT_FSIZE, (100, hard))
        self.until(lambda: "\nallocator_journal_alarm 1" in self.server.backend.get("/metrics").text)
        self.advance()
        drain.rlimit(psutil.RLIMIT_FSIZE, before)

    def tear_file(self) -> None:
        """A power cut in the middle of a write. What it left may show only at the restart after next."""
        with frozen(self.redis_process().pid):  # so that the file is not torn already
            self.server.kill()
        with self._append_only_file().open("ab") as file:
            file.write(TORN_TRANSACTION)
        self.server.start()
        self.advance()
        self.kill_redis()


class External(Single):
    TITLE = "One Redis, two servers on S3, one with its clock three days ahead"
    FAULTS = (
        *("kill_worker", "kill_server", "kill_redis", "cut_assignment", "cut_event"),
        *("freeze_redis", "flush_scripts", "kill_drain", "freeze_drain", "freeze_s3"),
    )

    def build(self) -> None:
        self._redis = RedisServer(self.folder / "redis")
        self.stack.callback(self._redis.kill)
        self.redis_url, self._proxy = self._redis.url, Proxy(self._redis.port)
        self.stack.callback(self._proxy.close)
        self._s3 = S3Server(self.folder / "s3")
        self.stack.callback(self._s3.stop)
        self.stack.enter_context(patch.dict(os.environ, self._s3.env))
        options = "--redis-url", self._proxy.url, "--journal", self._s3.url
        self.serve(*options, env={"XDG_CACHE_HOME": str(self.folder / "first-cache")})

        (self.folder / "sitecustomize.py").write_text(SKEWED_CLOCK)
        path = os.pathsep.join(filter(None, [str(self.folder), os.environ.get("PYTHONPATH")]))
        skewed = self.serve(
            *options, env={"PYTHONPATH": path, "XDG_CACHE_HOME": str(self.folder / "second-cache")}
        )
        clock = subprocess.check_output(
            [sys.executable, "-c", "import time; print(time.time())"], env=skewed.env
        )
        if float(clock) < time.time() + SKEW / 2:
            raise Failed("the second server's clock is not skewed")

    def redis_process(self) -> psutil.Process:
        return psutil.Process(self._redis.pid)

    def kill_redis(self) -> None:
        self._redis.kill()
        self.await_failure()
        self._redis.start()

    def freeze_s3(self) -> None:
        with frozen(self._s3.pid):
            time.sleep(LEASE_SECONDS + 1)
            self.advance()

    def audit(self) -> None:
        """Then also of a copy that is restored from a backup, with its journal in a folder."""
        super().audit()
        copy = RedisServer(self.folder / "copy")
        self.stack.callback(copy.kill)
        path, options = (
            self.folder / "backup",
            ("--redis-url", copy.url, "--journal", str(self.folder / "restored")),
        )
        succeeds("backup", path, "--redis-url", self.redis_url, "--data-dir", self.folder)
        succeeds("restore", path, *options, "--data-dir", self.folder)
        self.stack.callback(Server(self.folder / "server-of-copy", *options).kill)
        self.ledger.require_equal("the restored counters", counted_and_recounted(copy.url, KEY)[0])
        self.audit_journal(copy.url)

    def cut_assignment(self) -> None:
        self._cut(ASSIGN.sha)

    def cut_event(self) -> None:
        self._cut(EVENTS.sha)

    def _cut(self, script: bytes) -> None:
        self._proxy.doomed = script
        self.until(lambda: not self._proxy.doomed)
