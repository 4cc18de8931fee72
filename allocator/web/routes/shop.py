"""The example shop, which only `allocator demo` serves."""

from importlib.resources import files

from litestar import Response, get

from allocator.model.errors import NotFound
from allocator.service.caller import Role
from allocator.web.routing import Wired, spec

PAGE = (files("allocator.web") / "static/shop/index.html").read_bytes()


@get("/shop", opt=spec(Role.ANYONE), include_in_schema=False)
async def shop(services: Wired) -> Response[bytes]:
    if not services.settings.demo:
        raise NotFound("only `allocator demo` serves the example shop")
    return Response(PAGE, media_type="text/html")


routes = [shop]
