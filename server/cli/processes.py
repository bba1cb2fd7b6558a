"""`interlock serve`, `worker` and `migrate`."""

import contextlib
import importlib
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
import uvloop

from interlock.server.cli.sockets import announced, listen, url_for_workers, url_of
from interlock.state.base.caller import Caller
from interlock.state.base.errors import SetupError
from interlock.state.base.settings import Settings, load_settings

if TYPE_CHECKING:
    from interlock.graphs.user_code.config import UserCode

_RELOADER = "_INTERLOCK_RELOADER"
"""The variable in which `serve --reload` gives its process id to the servers that it starts."""

config_option = click.option(
    "--config", type=click.Path(path_type=Path), help="A langgraph.json whose graphs to serve."
)


def exit_on_sigterm() -> None:
    """Make SIGTERM unwind the stack, so that the embedded Postgres still stops.

    This holds until the event loop takes the signal over.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


@contextlib.contextmanager
def _importing_meanwhile(module: str) -> Iterator[None]:
    """Import a module in another thread while the block waits for something else."""
    with ThreadPoolExecutor(1) as thread:
        imported = thread.submit(importlib.import_module, module)
        yield
        imported.result()


def load_configuration(config: Path | None) -> tuple["UserCode", Settings]:
    """Load the user's code and the settings, and set up logging.

    Loading the code logs, and its `env` may add to the settings, so they are read twice.
    """
    from interlock.graphs.user_code.config import load_user_code
    from interlock.server.telemetry import configure_log, log_refused_features

    with contextlib.suppress(SetupError):
        configure_log(load_settings())
    user_code = load_user_code(config)
    settings = load_settings()
    configure_log(settings)
    log_refused_features()
    return user_code, settings


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8123, type=click.IntRange(0, 65535), show_default=True)
@config_option
@click.option("--agents", type=click.Path(path_type=Path), help="Agent files to import into demo.")
@click.option("--no-worker", is_flag=True, help="Leave the runs to `interlock worker`.")
@click.option("--reload", is_flag=True, help="Restart when a graph or an agent file changes.")
@click.option(
    "--starter", "with_starter", is_flag=True, help="Give an outside Postgres the starter agents."
)
def serve(
    host: str,
    port: int,
    config: Path | None,
    agents: Path | None,
    no_worker: bool,
    reload: bool,
    with_starter: bool,
) -> None:
    """Migrate the database and serve the API, with a worker in the same process."""
    exit_on_sigterm()
    if reload:
        return _serve_with_reload([config.parent if config else None, agents])
    if reloader := os.environ.pop(_RELOADER, None):
        threading.Thread(target=_stop_after, args=[int(reloader)], daemon=True).start()
    listener = listen(host, port)

    from interlock.server import starter
    from interlock.server.core import open_core, postgres
    from interlock.server.documents import import_documents
    from interlock.server.registry import save_agents
    from interlock.server.telemetry import tracing
    from interlock.server.web.cookies import one_time_link
    from interlock.state.specs.agent_files import AgentFiles, read_agent_files
    from interlock.state.specs.agent_parsing import dump_spec

    user_code, settings = load_configuration(config)
    prefix = user_code.config.http.mount_prefix
    url = url_of(listener) + prefix
    found = read_agent_files(agents) if agents else AgentFiles({}, documents={}, unread=[])
    specs = {slug: dump_spec(spec) for slug, spec in found.specs.items()}
    for sentence in found.unread:
        click.echo(sentence, err=True)

    async def run() -> None:
        from interlock.server.process import serving, until_signalled

        own_url = url_for_workers(listener, settings, prefix)
        noticeboard = starter.noticeboard_connection(settings, own_url)
        async with open_core(settings, user_code, address, local_connections=[noticeboard]) as core:
            has_starter = await starter.install_starter_team(core, asked_for=with_starter)
            if has_starter:
                await starter.save_noticeboard(core, noticeboard)
            await save_agents(core, starter.ORG, specs, by="interlock")
            await import_documents(core, starter.ORG, found.documents, by="interlock")
            async with user_code.lifespan(), serving(core, listener, worker=not no_worker):
                # A shared database means a deployment, whose logs must hold no admin token.
                you = Caller("you", starter.ORG, ("admin",))
                token = core.tokens.issue(you) if settings.embedded else None
                link = await one_time_link(core, url, token) if token else url
                model = core.clients.models.default
                greet = partial(_print_greeting, url, link, token, model, has_starter=has_starter)
                with announced(settings, url):
                    await until_signalled(say_ready=greet)

    with tracing(), contextlib.ExitStack() as stack:
        with _importing_meanwhile("interlock.server.process"):
            address = stack.enter_context(postgres(settings))
        return uvloop.run(run())


def _print_greeting(
    url: str, link: str, token: str | None, model: str, *, has_starter: bool
) -> None:
    """Print where the server is, and some ways to try it."""
    from interlock.nodes.clients.models.providers import BUILT_IN_MODEL, SMALL_MODEL_NOTICE

    is_built_in = model == BUILT_IN_MODEL
    model_notice = SMALL_MODEL_NOTICE if is_built_in else f"The default model is {model}."
    token = token or "$(interlock token --user you --role admin)"
    authorization = '-H "Authorization: Bearer $TOKEN"'
    if has_starter:
        request = (
            f"{url}/agent-to-agent/demo/concierge/tasks {authorization} "
            """-H 'Content-Type: application/json' -d '{"message": "What is Interlock?"}'"""
        )
        last_way = "Or talk in a terminal: interlock chat concierge"
    else:
        request = f"{url}/api/agents {authorization}"
        last_way = "For sample agents, start with --starter."
    click.echo(
        f"Interlock is serving at {url}\n\n"
        f"  export TOKEN={token}\n"
        f"  curl {request}\n\n"
        f"Or open the console: {link}\n"
        f"{last_way}\n"
        f"{model_notice}"
    )


def _serve_with_reload(paths: list[Path | None]) -> None:
    """Run this command in a child process, and restart it when a file under `paths` changes."""
    import watchfiles

    from interlock.state.base.secrets import secret_key
    from interlock.state.db.embedded import embedded_postgres
    from interlock.state.files.formats import SUFFIXES

    watched = [path for path in paths if path]
    if not watched:
        raise click.UsageError("--reload needs --config or --agents, whose files it watches.")
    arguments = [argument for argument in sys.argv[1:] if argument != "--reload"]
    command = shlex.join([sys.executable, "-P", "-m", "interlock.server", *arguments])
    sources = watchfiles.PythonFilter(
        extra_extensions=(".json", ".yaml", ".yml", ".env", *SUFFIXES)
    )
    settings = load_settings()
    with contextlib.ExitStack() as stack:
        if settings.embedded:  # held here, so that it stays up between restarts
            with contextlib.suppress(SetupError):  # the server says so, unless --config sets a key
                secret_key(settings)  # which is made only before the database is
            stack.enter_context(embedded_postgres(settings.data_dir))
        os.environ[_RELOADER] = str(os.getpid())
        watchfiles.run_process(
            *watched, target=command, target_type="command", watch_filter=sources
        )


def _stop_after(parent: int) -> None:
    """Stop this server once its parent has been killed, or it would keep the port for good."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


@click.command()
@config_option
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve metrics, with no token.")
@click.option("--metrics-host", default="127.0.0.1", show_default=True)
def worker(config: Path | None, metrics_port: int | None, metrics_host: str) -> None:
    """Only execute runs. Start any number, on any machine."""
    exit_on_sigterm()

    from interlock.server.core import open_core, postgres
    from interlock.server.process import until_signalled
    from interlock.server.telemetry import export_metrics, tracing
    from interlock.server.worker.loop import Worker

    user_code, settings = load_configuration(config)

    async def run() -> None:
        async with (
            open_core(settings, user_code, address) as core,
            user_code.lifespan(),
            Worker(core).running(),
        ):
            if metrics_port:
                export_metrics(core.clients.metrics, metrics_host, metrics_port)
            await until_signalled(say_ready=lambda: click.echo("Interlock is working on runs."))

    with tracing(), postgres(settings) as address:
        uvloop.run(run())


@click.command()
def migrate() -> None:
    """Bring the database's schema up to date."""
    from interlock.server.core import postgres
    from interlock.state.db import migrate as schema

    with postgres(load_settings()) as address:
        applied = uvloop.run(schema.migrate(address.direct_url))
    click.echo("".join(f"Applied {name}\n" for name in applied) + "The schema is up to date.")
