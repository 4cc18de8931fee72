"""The `allocator` command: finds its subcommands, and reports a user's mistake in one line."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from allocator.cli import commands
from allocator.model.errors import AllocatorError

URL_SECRET = re.compile(r"(?<=://)\S*(?=@)|(?<=password=)[^&\s]+")


def build_group() -> click.Group:
    group = click.Group(
        "allocator",
        help="Run experiments and bandits: assign variants, count events, read the results.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        for command in importlib.import_module(f"{commands.__name__}.{module.name}").commands:
            group.add_command(command)
    return click.version_option(package_name="ab-allocator", message="allocator %(version)s")(group)


def main(args: Sequence[str] | None = None) -> NoReturn:
    try:
        sys.exit(build_group().main(args, prog_name="allocator", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except AllocatorError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _fail(message: str, status: int = 1) -> NoReturn:
    # A message may quote the user's text, which must neither drive the terminal nor show a password.
    line = URL_SECRET.sub("***", " ".join(message.split()))
    click.echo("Error: " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), err=True)
    sys.exit(status)
