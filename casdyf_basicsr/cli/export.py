"""export."""

from pathlib import Path
from typing import Annotated

import typer

from .shared import Imports, Overwrite, import_modules

app = typer.Typer()


@app.command()
def export(
    weights: Annotated[Path, typer.Argument(help="A .pth, .safetensors or .pkl file.")],
    target: Annotated[Path, typer.Argument(help="A .safetensors or .onnx file, or .pkl for the authors' layout.")],
    overwrite: Overwrite = False,
    imports: Imports = None,
) -> None:
    """Write a trained network as safetensors, as ONNX, or in the authors' layout."""
    from ..weights import export as exporting

    import_modules(imports)
    print(exporting.export(weights, target, overwrite))
