"""demo, train, test and options."""

from pathlib import Path
from typing import Annotated

import typer

from .shared import Overwrite

app = typer.Typer()
_PASSED_TO_BASICSR = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


@app.command()
def demo(
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps, in place of its option file's.")] = None,
) -> None:
    """Train a narrow CasDyF-Net on synthetic haze, and score it on a photo it never saw."""
    from ..workflows.demo import run_demo

    before, after, picture = run_demo(steps)
    print(f"PSNR on the unseen photo: {before:.2f} dB hazy, {after:.2f} dB dehazed ({after - before:+.2f} dB).")
    print(f"Hazy, dehazed and clear, side by side: {picture}")


@app.command(context_settings=_PASSED_TO_BASICSR)
def train(context: typer.Context, minutes: Annotated[float | None, typer.Option(min=0)] = None) -> None:
    """Run BasicSR's training: -opt FILE [--auto_resume] [--minutes N] [--force_yml KEY:SUBKEY=VALUE ...]."""
    from ..host.entry_points import run_pipeline

    if minutes is None:
        run_pipeline(context.args, is_train=True)
    else:
        from ..workflows.timed import train_for

        train_for(minutes, context.args)


@app.command(context_settings=_PASSED_TO_BASICSR)
def test(context: typer.Context) -> None:
    """Run BasicSR's test: -opt FILE [--force_yml KEY:SUBKEY=VALUE ...]."""
    from ..host.entry_points import run_pipeline

    run_pipeline(context.args, is_train=False)


@app.command()
def options(folder: Path, overwrite: Overwrite = False) -> None:
    """Copy the shipped option files into FOLDER."""
    from ..config import copy_shipped

    print(f"Copied {copy_shipped(folder, overwrite)} option files to {folder}.")
