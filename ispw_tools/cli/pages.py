"""`ispw-tools annotate` and `review`: the two pages."""

from functools import partial
from typing import Annotated

import typer

from ispw_tools.cli.options import DatasetArgument, say

app = typer.Typer()

Host = Annotated[
    str, typer.Option(metavar="ADDRESS", help="Listen here. Any but loopback puts a token in the link.")
]
Port = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=65535,
        metavar="N",
        help="0 lets the system choose.  [default: the first free one from 8765]",
    ),
]
Open = Annotated[bool, typer.Option("--open/--no-open", help="Open the page in the browser.")]


@app.command()
def annotate(
    dataset: DatasetArgument, host: Host = "127.0.0.1", port: Port = None, open_browser: Open = True
) -> None:
    """Mark white patches and finish night pictures, in the browser.

    \b
    Example:
      ispw-tools annotate night
    """
    from ispw_tools.web.server import annotate

    annotate(
        dataset, host=host, port=port, open_browser=open_browser, announce=partial(_announce, "Annotate")
    )
    say(f"Stopped. To make the labels: ispw-tools night render {dataset}")


@app.command()
def review(
    dataset: DatasetArgument, host: Host = "127.0.0.1", port: Port = None, open_browser: Open = True
) -> None:
    """Look through crops in the browser, and keep or reject them.

    \b
    Example:
      ispw-tools review ds
    """
    from ispw_tools.web.server import review

    review(dataset, host=host, port=port, open_browser=open_browser, announce=partial(_announce, "Review"))
    say("Stopped. The crops manifest holds every review.")


def _announce(verb: str, address: str) -> None:
    say(f"{verb} at {address}\nPress Ctrl-C to stop.")
    if "token=" in address:
        say("Anyone with this link can see and change the dataset, and it travels unencrypted.")
