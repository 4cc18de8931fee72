"""`allocator demo`."""

from typing import Any

import click

from allocator.cli.commands.serve import ServeOptions, serve_options


@click.command()
@serve_options
def demo(**options: Any) -> None:
    """Serve sample experiments to simulated visitors, and watch.

    The data goes to a throwaway store: neither --redis-url nor the data directory's store is used.
    """
    from allocator.cli.serving import serving

    with serving(ServeOptions(**options), demo=True) as server:
        from allocator import Client
        from allocator.cli.demo.show import run_demo

        client = Client(server.url, server.admin_token, timeout=10)
        try:
            run_demo(client, server.url, server.revive)
        finally:
            client.close(timeout=1)


commands = [demo]
