"""The `lmdb` and `check` commands."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()
_SWAPPED = "Whether the hazy images must have less contrast than the clear ones. Turn it off for rain or snow."
CheckSwapped = Annotated[bool | None, typer.Option(help=_SWAPPED)]


@app.command()
def lmdb(folder: Path, target: Annotated[Path | None, typer.Argument(help="[default: FOLDER.lmdb]")] = None) -> None:
    """Pack a folder of images into an LMDB in BasicSR's format."""
    from ..data.lmdb_builder import build_lmdb

    target = target or Path(f"{folder.absolute()}.lmdb")
    print(f"Stored {build_lmdb(folder, target)} images in {target}.")


@app.command()
def check(
    opt: Annotated[Path, typer.Option("-opt", help="A training or test option file.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY:SUBKEY=VALUE]...")] = None,
    force_yml: Annotated[bool, typer.Option("--force_yml", help="May precede the overrides, as in BasicSR.")] = False,
    check_swapped: CheckSwapped = None,
    out: Annotated[Path | None, typer.Option("-o", "--out", help="[default: results/check_NAME]")] = None,
) -> None:
    """Read every image of an option file's data sets, and report what would spoil a run."""
    from ..tools.check import audit_options

    if not audit_options(opt, overrides or [], out, check_swapped):
        raise typer.Exit(1)
