"""Signing in to the dashboard, and out."""

from hmac import compare_digest

from litestar import Response, delete, get, post

from allocator.model.errors import Unauthorized
from allocator.model.sign_in import SESSION_SECONDS, Proof, SignInLink
from allocator.service.caller import Role
from allocator.service.services import Services
from allocator.web.auth import cookie_name, require_dashboard, sessions_of, signed_in
from allocator.web.routing import Request, Wired, body_of, json_response, spec

# At the top level, because a cookie without a Path gets its request's folder: the sub-path behind a proxy.
SESSION = "/session"


def _with_cookie(request: Request, services: Services, value: str, seconds: int) -> Response[None]:
    scheme = request.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower()
    secure = scheme == "https" or request.headers.get("origin", "").startswith("https:")
    cookie = f"{cookie_name(services)}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict"
    return Response(None, status_code=204, headers={"set-cookie": cookie + "; Secure" * secure})


@get(SESSION, opt=spec(Role.ANYONE), include_in_schema=False)
async def session(request: Request) -> Response[bytes]:
    return json_response({"signed_in": await signed_in(request)})


@post(SESSION, opt=spec(Role.ANYONE), include_in_schema=False)
async def sign_in(request: Request, services: Wired) -> Response[None]:
    require_dashboard(request)
    proof, sessions = await body_of(request, Proof), sessions_of(services)
    if proof.token is not None:
        if not compare_digest(proof.token.strip().encode(), services.tokens.admin.encode()):
            raise Unauthorized("that is not the admin token")
    elif not await sessions.use_link(proof.code or ""):
        raise Unauthorized(
            "this link was used already or has expired: `allocator dashboard` prints a new one"
        )
    return _with_cookie(request, services, await sessions.open(), SESSION_SECONDS)


@delete(SESSION, opt=spec(Role.ANYONE), include_in_schema=False)
async def sign_out(request: Request, services: Wired) -> Response[None]:
    require_dashboard(request)
    await sessions_of(services).close(request.cookies.get(cookie_name(services), ""))
    return _with_cookie(request, services, "", 0)


@post("/v1/sign-in-links", opt=spec(answer=SignInLink))
async def new_link(services: Wired) -> Response[bytes]:
    """A code that signs one browser in to the dashboard, at /#sign-in=CODE."""
    return json_response(await sessions_of(services).new_link(), 201)


routes = [session, sign_in, sign_out, new_link]
