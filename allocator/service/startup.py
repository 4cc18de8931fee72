"""What is checked, once, before anything is served."""

from allocator.model.errors import Invalid
from allocator.model.messages import Tokens
from allocator.model.settings import Settings
from allocator.service.catalog import Catalog
from allocator.store.keys import FORMAT
from allocator.store.runs import Installation
from allocator.store.store import Store


def tokens_of(settings: Settings, installation: Installation) -> Tokens:
    return Tokens(
        admin=settings.admin_token or installation.admin_token,
        server=settings.server_token or installation.server_token,
        webhook_secret=installation.webhook_secret,
    )


def check_redis(info: dict[str, str], allow_volatile: bool) -> None:
    if int(info["redis_version"].split(".")[0]) < 7:
        raise Invalid(f"Redis {info['redis_version']} is too old: 7.0 or later, or Valkey, is needed")
    if info.get("role") != "master":
        raise Invalid("the Redis URL names a replica: give the primary's")
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        raise Invalid(
            f"Redis has maxmemory-policy {policy}, which would drop subjects in silence: set it to noeviction"
        )
    if info.get("aof_enabled") != "1" and info.get("connected_slaves", "0") == "0" and not allow_volatile:
        raise Invalid(
            "Redis has neither an append-only file nor a replica, so a restart would lose counts: "
            "set `appendonly yes` and `appendfsync always`, or pass --allow-volatile-redis"
        )


async def prepare(settings: Settings) -> Tokens:
    if settings.admin_token and settings.admin_token == settings.server_token:
        raise Invalid("the admin token and the server token must differ")
    store = Store(settings.redis_url)
    try:
        for info in await store.redis.describe():
            check_redis(info, settings.allow_volatile_redis)
        stored = await store.runs.format() or FORMAT
        if stored > FORMAT:
            raise Invalid(
                f"the stored data has format {stored}, and this release reads {FORMAT}: upgrade Allocator"
            )
        catalog = Catalog(store)
        await catalog.refresh()
        await store.shards.fence(catalog.installation.version)
        return tokens_of(settings, catalog.installation)
    finally:
        await store.redis.close()
