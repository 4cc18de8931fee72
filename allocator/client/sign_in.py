"""A sign-in link for the dashboard."""

from allocator.client.clients import Client
from allocator.client.wire import read
from allocator.model.sign_in import SignInLink


def sign_in_link(client: Client) -> str:
    server = client._server
    return read(client._pool.send(server.request("POST", "/v1/sign-in-links")), SignInLink).under(server.url)
