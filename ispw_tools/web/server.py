"""`annotate` and `review`: one guarded server. Each imports only its own routes, to start sooner."""

import errno
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.errors import IspwError, UsageError
from ispw_tools.web.guard import Access, Guard, refusal

LOOPBACK = "127.0.0.1"
# A browser keeps unsaved changes by address, so a restarted server should come back on the same port.
_USUAL_PORTS = range(8765, 8785)
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

Announce = Callable[[str], None]


def annotate(
    dataset: str | Path,
    *,
    host: str = LOOPBACK,
    port: int | None = None,
    open_browser: bool = True,
    announce: Announce = print,
) -> None:
    """Serve the annotation page of a night dataset until interrupted. `announce` is told its address.

    Any `host` but loopback asks for a new token, which is part of the address. `port` is by default the
    first free one from 8765, and 0 lets the system choose.
    """
    from ispw_tools.web.annotation import annotation_routes

    folder, access = open_dataset(dataset, "night"), Access.for_host(host)
    app = make_app(folder, "annotate.html", annotation_routes(folder), access)
    with _listening(host, port) as listener:
        _run(app, listener, access, open_browser, announce)


def review(
    dataset: str | Path,
    *,
    host: str = LOOPBACK,
    port: int | None = None,
    open_browser: bool = True,
    announce: Announce = print,
    progress: bool = True,
) -> None:
    """Serve the review page of a crops dataset until interrupted. The arguments are those of `annotate`.

    Reviews reach the crops manifest moments after they are made, and all have when this returns.
    `progress` is that of redrawing the report then.
    """
    from ispw_tools.web.applier import Applier
    from ispw_tools.web.reviewing import review_routes

    folder, access = open_dataset(dataset, "crops"), Access.for_host(host)
    applier = Applier(folder, progress)
    app = make_app(folder, "review.html", review_routes(folder, applier), access)
    with _listening(host, port) as listener, applier:
        _run(app, listener, access, open_browser, announce)


def make_app(dataset: DatasetFolder, page: str, routes: APIRouter, access: Access) -> FastAPI:
    """The application that shows `page` at /, and answers `routes` under /api."""
    key = fingerprint(str(dataset.root.resolve()))
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, access=access, dataset_key=key)
    app.include_router(routes, prefix="/api")
    # A request's path is only ever a key of this table, so it can name no other file.
    pages = {
        file.name: (file.read_bytes(), media_type)
        for file in files("ispw_tools.web.pages").iterdir()
        if (media_type := _MEDIA_TYPES.get(Path(file.name).suffix))
    }

    @app.get("/api/dataset")
    async def identity() -> dict[str, str]:
        return {"key": key, "name": dataset.root.name}

    @app.get("/")
    @app.get("/{name}")
    async def static(name: str = page) -> Response:
        if name not in pages:
            return refusal(404, "There is no such page.")
        content, media_type = pages[name]
        return Response(content, media_type=media_type)

    @app.exception_handler(IspwError)
    @app.exception_handler(OSError)
    async def explain(_: Request, error: Exception) -> Response:
        # The pages keep a change and try again after 503, as they should when the disk is full.
        return refusal(400 if isinstance(error, UsageError) else 503, str(error))

    @app.exception_handler(RequestValidationError)
    async def explain_invalid(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return refusal(400, f"The request's {fault['loc'][-1]!a} is wrong: {fault['msg']}.")

    return app


@contextmanager
def _listening(host: str, port: int | None) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    candidates = [*_USUAL_PORTS, 0] if port is None else [port]
    for candidate in candidates:
        try:
            listener = socket.create_server((host, candidate), family=family)
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE or candidate == candidates[-1]:
                raise UsageError(
                    f"Cannot listen on {host}, port {candidate}: {error.strerror}. Choose another --port, "
                    "or a --host that is this machine's."
                ) from None
    with listener:
        # Connections inherit this. Without it a short answer waits 40 ms for its header to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


def _run(
    app: FastAPI, listener: socket.socket, access: Access, open_browser: bool, announce: Announce
) -> None:
    host, port = listener.getsockname()[:2]
    everywhere = host in ("0.0.0.0", "::")
    host = f"[{host}]" if ":" in host else host
    rest = f":{port}/?token={access.token}" if access.token else f":{port}/"
    config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=5)
    with suppress(KeyboardInterrupt), ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            # uvicorn raises the signal again once it has stopped, which must not cut our cleanup short.
            usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
            undo.callback(signal.signal, signal.SIGTERM, usual)
        announce(f"http://{socket.gethostname() if everywhere else host}{rest}")
        if open_browser:
            local = f"http://{'localhost' if everywhere else host}{rest}"
            threading.Thread(target=webbrowser.open, args=(local,), daemon=True).start()
        uvicorn.Server(config).run([listener])
