"""The recipes of docs/frameworks.md, each in a site of its own with real logins."""

import os
import subprocess
import sys

import httpx
import pytest

from tests.support.manual import Manual
from tests.support.redis_servers import free_port
from tests.support.waiting import wait_for

DJANGO = """
import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF="site_under_test",
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "users.sqlite"}},
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "experiments.browser_id",
    ],
)
django.setup()

from django.contrib import auth
from django.core.asgi import get_asgi_application
from django.db import connection
from django.urls import path
import threading
import experiments

def create_users():
    with connection.schema_editor() as schema:
        schema.create_model(auth.get_user_model())

(thread := threading.Thread(target=create_users)).start()  # Django refuses queries on an event loop
thread.join()

def login(request, name):
    auth.login(request, auth.get_user_model().objects.get_or_create(username=name)[0])
    return experiments.HttpResponse()

urlpatterns = [
    path("checkout", experiments.checkout),
    path("paid/<order>", experiments.paid),
    path("login/<name>", login),
    path("logout", lambda request: auth.logout(request) or experiments.HttpResponse()),
]
app = get_asgi_application()
"""
ACCOUNTS = """
from fastapi import Request

def current_user(request: Request):
    return request.cookies.get("user")
"""
FASTAPI = """
from fastapi import Request, Response
from experiments import app, logged_in, logged_out

@app.post("/login/{name}")
async def login(name: str, request: Request, response: Response):
    response.set_cookie("user", name)
    await logged_in(request, name)

@app.post("/logout")
async def logout(request: Request, response: Response):
    response.delete_cookie("user")
    logged_out(request)
"""


@pytest.mark.parametrize(("recipe", "site"), [(0, DJANGO), (1, FASTAPI)], ids=["Django", "FastAPI"])
def test_a_recipe_counts_each_person_once(server, tmp_path, recipe, site):
    manual, port = Manual("frameworks.md", server), free_port()
    files = {"experiments": manual.examples("python")[recipe], "site_under_test": site, "accounts": ACCOUNTS}
    for name, text in files.items():
        # A busy machine must not pass for an outage.
        (tmp_path / f"{name}.py").write_text(text.replace("cache=True", "cache=True, timeout=20"))
    env = os.environ | {"ALLOCATOR_URL": server.url, "ALLOCATOR_SERVER_TOKEN": server.server_token}
    command = [sys.executable, "-m", "uvicorn", "site_under_test:app", "--port", str(port)]
    tablet, phone, crawler = (httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) for _ in range(3))

    def is_up():
        try:
            return crawler.get(
                "/checkout", headers={"User-Agent": "Googlebot/2.1", "Cookie": "allocator_id=null"}
            )
        except httpx.ConnectError:
            return None

    def shown(browser):
        return browser.get("/checkout").raise_for_status().text.strip('"')

    def post(browser, *paths):
        for path in paths:
            browser.post(path).raise_for_status()

    with subprocess.Popen(command, cwd=tmp_path, env=env) as process, tablet, phone, crawler:
        try:
            wait_for(is_up, 60)
            anns = shown(tablet)
            post(tablet, "/login/ann")
            post(phone, "/login/ann")
            assert shown(tablet) == shown(phone) == anns
            post(phone, "/paid/1", "/paid/1", "/logout")
            post(tablet, "/login/bob")  # Ann never logged out here.
            bobs = shown(tablet)
            post(tablet, "/paid/2")
            post(phone, "/paid/3")  # a stranger's, who saw nothing
            expected = {"control": [anns, bobs].count("Buy"), "urgent": [anns, bobs].count("Buy now")}
            wait_for(
                lambda: manual.conversions("checkout") == {key: (n, n) for key, n in expected.items() if n}
            )
        finally:
            process.terminate()
    revenue = server.admin.get("/v1/experiments/checkout/status").json()["metrics"][1]
    assert sum(variant["total"] for variant in revenue["variants"]) == pytest.approx(2 * 49.90)
