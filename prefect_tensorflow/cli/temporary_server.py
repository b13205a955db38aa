"""A Prefect server for the length of one command, for users who have none running.

Prefect would start one by itself, on the same database. But it first imports the whole server into the command's own
process, and only then starts another process that imports it again, which together is most of a short run.
"""

import asyncio
import atexit
import importlib
import os
import signal
import socket
import sys
import threading
from typing import TYPE_CHECKING

from prefect_tensorflow.execution.importing import quick_imports
from prefect_tensorflow.execution.server_processes import ServerProcess, can_fork

if TYPE_CHECKING:
    import uvicorn

_SECONDS_TO_STOP = 5
_SETTINGS = {
    "PREFECT_UI_ENABLED": "0",
    # The catalogue of block types is for the UI. Its memo would tell a later server that it had been registered.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "0",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "0",
}


def start_if_needed() -> bool:
    """Starts a server and points Prefect at it, unless its settings name one or forbid this. Returns whether it did.

    It does not wait for the server. Requests lie in the socket's queue until that is ready.
    """
    from prefect.context import refresh_global_settings_context
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.url or not settings.server.ephemeral.enabled:
        return False
    importlib.import_module("fastapi")  # Prefect's client imports it too, and a fork shares it.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        server = ServerProcess(__name__, listener, [], os.environ | _SETTINGS, as_fork=can_fork())
    atexit.register(server.stop)
    os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
    refresh_global_settings_context()
    return True


def main(descriptor: str) -> None:
    """Answers on the inherited socket until standard input closes: the command has ended, in whatever way."""

    def stop_with_the_command() -> None:
        os.read(0, 1)
        signal.alarm(_SECONDS_TO_STOP)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_the_command, daemon=True).start()
    with quick_imports():
        import uvicorn
        from prefect.context import refresh_global_settings_context

        refresh_global_settings_context()  # A fork has the command's settings.
        from prefect.server.api.server import create_app
    with quick_imports():  # Anew, since `create_app` collects garbage among all objects that are not exempt.
        app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    asyncio.run(_serve(server, socket.socket(fileno=int(descriptor))))


async def _serve(server: "uvicorn.Server", listener: socket.socket) -> None:
    """Runs the server. The services behind automations are slow to start, and so run only if there is one."""
    from prefect.settings import temporary_settings

    # Clearing out old events would lock the database just as the first request comes, which then waits two seconds.
    with (
        temporary_settings({"server.services.db_vacuum.enabled": set()}),
        temporary_settings({} if await _has_automations() else {"server.services.triggers.enabled": False}),
    ):
        await server.serve([listener])


async def _has_automations() -> bool:
    from prefect.server.database import provide_database_interface
    from sqlalchemy import exc, text

    try:
        async with provide_database_interface().session_context() as session:
            return await session.scalar(text("select count(*) from automation")) > 0
    except exc.DBAPIError:  # The database is new or busy.
        return True


if __name__ == "__main__":
    main(*sys.argv[1:])
