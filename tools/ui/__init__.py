"""`shardline ui`."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import click

from ...pipeline.base.extras import missing_extra
from ...pipeline.errors import ShardlineError
from ..common import PATH

HOST = "127.0.0.1"


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8470,
    help="The port to serve on; 0 picks a free one.",
)
@click.option(
    "--recipe",
    "recipes",
    multiple=True,
    metavar="FILE.py:NAME",
    help="A recipe of your own, whose code the page may run for its runs. May be repeated.",
)
def ui(paths: tuple[Path, ...], port: int, recipes: tuple[str, ...]) -> None:
    """Serve a web page of the datasets and runs under PATH, to this machine only."""
    if missing := [name for name in ("flask", "plotly", "waitress") if not find_spec(name)]:
        raise missing_extra(f"The web page needs {', '.join(missing)}", "ui")
    from waitress.server import create_server

    from .app import make_app
    from .catalogue import Catalogue

    app = make_app(Catalogue(paths, recipes))
    try:
        server = create_server(app, host=HOST, port=port, threads=8, max_request_body_size=1 << 25)
    except OSError as error:
        raise ShardlineError(f"Port {port}: {error.strerror}. Choose another --port.") from error
    click.echo(f"http://{HOST}:{getattr(server, 'effective_port', port)}/")
    click.echo("Ctrl-C stops the server.", err=True)
    with suppress(KeyboardInterrupt):
        server.run()
