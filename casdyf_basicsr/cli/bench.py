"""The `bench` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from .shared import Device, print_table

app = typer.Typer()


@app.command()
def bench(
    cases: Annotated[list[str] | None, typer.Argument(help="train:8x256x256, infer:460x620, loader or photo.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Also write the figures here.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="Timed calls. [default: 20 on a GPU, else 3]")] = None,
    width: Annotated[int | None, typer.Option(min=8, help="The network's width. [default: 32]")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Time this path alone, such as ours. Repeatable.")] = None,
    device: Device = "auto",
) -> None:
    """Time CasDyF-Net plain and accelerated, the data loader, and the photo weights."""
    from ..tools.bench import run
    from ..utils.devices import pick_device
    from ..utils.tables import write_text

    results = run.benchmark(cases or [], pick_device(device), width, repeats, only or [])
    print(results["hardware"])
    if rows := run.table(results):
        print_table(run.HEADER, rows)
    if results["photo"]:
        print_table(["The photo weights", "Measured"], [[name, f"{x:.2f}"] for name, x in results["photo"].items()])
    if json_file is not None:
        write_text(json_file, json.dumps(results, indent=2))
