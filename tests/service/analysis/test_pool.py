"""Whatever becomes of the statistics process, its worker gets an answer and the next job runs."""

import asyncio
import os
import signal
import traceback
from multiprocessing.connection import Connection

import psutil
import pytest

from allocator.model.errors import NotFound, Unavailable
from allocator.service.analysis.pool import Analyst, dismiss_analysts
from tests.support.server import has_ended


async def own_pid(reader):
    return os.getpid()


async def echo(reader, word, seconds=0):
    await asyncio.sleep(seconds)
    return word


async def die_in_mid_reply(reader):
    def send_half(connection, data):
        os.write(connection.fileno(), data[: len(data) // 2])
        os.kill(os.getpid(), signal.SIGKILL)

    Connection._send = send_half
    return bytes(1000)


async def fail(reader, error):
    raise error


@pytest.fixture
def analyst(redis_url):
    yield Analyst(redis_url)
    dismiss_analysts()


def test_an_analyst_that_dies_is_replaced(analyst, wait_for):
    async def scenario():
        async with asyncio.timeout(60):
            doomed, queued = await asyncio.gather(
                analyst.run(die_in_mid_reply), analyst.run(own_pid), return_exceptions=True
            )
            assert isinstance(doomed, Unavailable)
            assert "statistics process ended" in str(doomed)

            idle = psutil.Process(queued)
            idle.kill()
            wait_for(lambda: has_ended(idle) and idle.num_threads() == 1)
            assert await analyst.run(own_pid) != queued

    asyncio.run(scenario())


def test_each_job_gets_its_own_answer_or_error(analyst):
    async def scenario():
        with pytest.raises(NotFound, match="no such thing"):
            await analyst.run(fail, NotFound("no such thing"))
        with pytest.raises(KeyError) as raised:
            await analyst.run(fail, KeyError())
        assert ", in fail\n" in "".join(traceback.format_exception(raised.value))

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(analyst.run(echo, "abandoned", 0.2), 0.05)
        assert await analyst.run(echo, "wanted") == "wanted"

    asyncio.run(scenario())
