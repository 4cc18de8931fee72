import asyncio
import threading

import pytest

from allocator import AsyncClient
from allocator.model.errors import Conflict, Forbidden, Invalid, NotFound


def test_an_experiment_from_start_to_end(admin, shop):
    experiment = admin.get_experiment(shop)
    experiment.description = "Größer 🌱"
    assert admin.put_experiment(shop, experiment) is False
    assert admin.pause(shop).state == "paused"
    assert (shop, "Größer 🌱") in [(one.key, one.description) for one in admin.list_experiments("paused")]
    assert shop not in [one.key for one in admin.list_experiments("running")]
    assert admin.resume(shop).state == "running"
    assert admin.stop(shop, "green").winner == "green"
    assert admin.assign(shop, "ann").variant == "green"
    with pytest.raises(Conflict):
        admin.resume(shop)
    assert admin.archive(shop).state == "archived"
    admin.delete(shop)
    with pytest.raises(NotFound):
        admin.status(shop)


def test_the_server_token_is_no_admin_token(backend, shop):
    with pytest.raises(Forbidden):
        backend.delete(shop)


@pytest.mark.parametrize("pattern", ["{}/status", "{}?x", "{}#", "../experiments/{}", "{}\n"])
def test_a_key_cannot_name_another_path(admin, shop, pattern):
    with pytest.raises(Invalid, match="no experiment key"):
        admin.delete(pattern.format(shop))
    assert admin.get_experiment(shop).state == "running"


def test_an_async_export_leaves_the_loop_free_and_can_be_cancelled(server, admin, shop, tmp_path):
    async def main():
        loop, begun, cancelled = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

        def progress(size):
            loop.call_soon_threadsafe(begun.set)
            assert cancelled.wait(20)

        async with AsyncClient(server.url, server.admin_token) as client:
            export = asyncio.create_task(client.export(shop, tmp_path / "out/cut.csv", progress=progress))
            await begun.wait()
            export.cancel()
            await asyncio.wait([export])
            cancelled.set()
            return await client.export(shop, tmp_path / "out/whole.csv")

    (tmp_path / "out").mkdir()
    admin.assign(shop, "ann")
    sidecar = asyncio.run(main())
    assert sorted(sidecar.parent.iterdir()) == [tmp_path / "out/whole.csv", sidecar]
    assert len((tmp_path / "out/whole.csv").read_text().splitlines()) == 2
