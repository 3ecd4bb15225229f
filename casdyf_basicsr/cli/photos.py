"""dehaze."""

from pathlib import Path
from typing import Annotated

import typer

from ..utils.errors import CasdyfError, report
from .shared import Device, Imports, Out, Overwrite, import_modules

app = typer.Typer()
_NO_WEIGHTS = (
    "Give weights with -w. The authors link theirs (ITS.pkl, OTS.pkl, ...) from https://github.com/dauing/CasDyF-Net. "
    "To train your own, run `casdyf options options`, then `casdyf train -opt options/train_casdyf_ots.yml`."
)


@app.command()
def dehaze(
    inputs: Annotated[list[Path], typer.Argument(help="Images and folders of images.")],
    weights: Annotated[Path | None, typer.Option("-w", "--weights", help="A .pth, .safetensors or .pkl file.")] = None,
    out: Out = Path("results/dehazed"),
    before_after: Annotated[bool, typer.Option("--before-after", help="Also write each pair side by side.")] = False,
    png: Annotated[bool, typer.Option("--png", help="Write lossless PNG, whatever the input's format.")] = False,
    float32: Annotated[bool, typer.Option("--float32", help="On a GPU, use the arithmetic of scores.")] = False,
    overwrite: Overwrite = False,
    device: Device = "auto",
    imports: Imports = None,
) -> None:
    """Dehaze photos of any size."""
    if weights is None or not weights.exists():
        raise CasdyfError(_NO_WEIGHTS if weights is None else f"{weights} does not exist. {_NO_WEIGHTS}")
    from ..inference import Restorer, photos
    from ..utils.allocator import reuse_freed_memory
    from ..utils.devices import pick_device
    from ..utils.progress import track
    from ..weights import load_network

    import_modules(imports)
    jobs = photos.plan(inputs, out, png, before_after)
    restorer = Restorer(load_network(weights, pick_device(device)), exact=float32)
    reuse_freed_memory()
    failures = 0
    for job in track(jobs, f"Dehazing on {restorer.device}"):
        try:
            photos.run(job, restorer, overwrite)
        except CasdyfError as error:
            failures += 1
            report(error)
    print(f"Dehazed {len(jobs) - failures} of {len(jobs)} images into {out}.")
    if failures:
        raise typer.Exit(1)
