"""All that one worker needs, wired together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from allocator.model.errors import Unavailable
from allocator.model.messages import Tokens
from allocator.model.settings import Settings
from allocator.service.analyst import Analyst, dismiss_analysts
from allocator.service.assigner import Assigner
from allocator.service.catalog import Catalog
from allocator.service.definitions import Definitions
from allocator.service.identities import Identities
from allocator.service.recorder import Recorder
from allocator.service.registry import Registry
from allocator.service.startup import serving_store, tokens_of


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = serving_store(settings)
        self.catalog = Catalog(self.store)
        self.analyst = Analyst(settings.redis_url, niceness=5)  # a visitor comes before a dashboard
        # Reports and exports take long, and must not hold up a status. It starts with its first job.
        self.slow_analyst = Analyst(settings.redis_url, niceness=10)
        self.registry = Registry(self.catalog)
        self.definitions = Definitions(self.catalog, self.registry, self.analyst)
        self.identities = Identities(self.catalog)
        self.assigner = Assigner(self.catalog, self.identities, self.registry)
        self.recorder = Recorder(self.catalog, self.identities)

    @property
    def tokens(self) -> Tokens:
        return tokens_of(self.settings, self.catalog.installation)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with suppress(Unavailable):  # a worker that is restarted while Redis is away must still answer
            await self.catalog.refresh()
        following = asyncio.create_task(self.catalog.follow())
        self.analyst.warm_up()
        try:
            yield
        finally:
            following.cancel()
            dismiss_analysts()
            await self.recorder.close()
            await self.store.redis.close()
