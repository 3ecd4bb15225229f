"""compare, analyze and bench."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from .shared import Device, Imports, Out, Overwrite, import_modules, print_table

app = typer.Typer()


@app.command()
def compare(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=SOURCE...", help="Checkpoints, folders of results, or dcp.")
    ] = None,
    hazy: Annotated[str | None, typer.Option(help="The hazy images: a folder or an LMDB.")] = None,
    clear: Annotated[str | None, typer.Option(help="Their clear partners.")] = None,
    split: Annotated[str | None, typer.Option(help="Such as last_5. [default: all]")] = None,
    out: Annotated[str | None, typer.Option("-o", "--out", help="[default: results/compare]")] = None,
    paper: Annotated[str | None, typer.Option(help="Show the paper's figures for a set, such as sots-indoor.")] = None,
    opt: Annotated[Path | None, typer.Option("-opt", help="An option file with the same settings.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    imports: Imports = None,
) -> None:
    """Score several methods under one protocol, and write tables and a report."""
    from ..config import read_options
    from ..utils.allocator import reuse_freed_memory
    from ..utils.checked import check
    from ..utils.devices import pick_device
    from ..utils.files import refuse_to_replace
    from ..workflows.compare import report, run
    from ..workflows.compare.settings import CompareSettings, parse_sources

    given: dict[str, object] = {"hazy": hazy, "clear": clear, "split": split, "out": out, "paper": paper}
    given |= {"sources": parse_sources(sources or []), "custom_imports": imports and {"imports": imports}}
    values = (read_options(opt) if opt else {}) | {key: value for key, value in given.items() if value}
    settings = check(CompareSettings, values, "")
    folder = Path(settings.out).expanduser()
    refuse_to_replace([folder / name for name in report.FILES], overwrite)
    reuse_freed_memory()
    comparison = run.compare(settings, pick_device(device))
    report.write_report(comparison, folder)
    print_table(report.HEADER, report.table(comparison))
    print(f"The report is {folder / 'report.html'}.")


@app.command()
def analyze(
    networks: Annotated[
        list[Path] | None, typer.Argument(help="Checkpoints, or training option files. [default: the paper's network]")
    ] = None,
    image: Annotated[Path | None, typer.Option(help="A hazy photo, to show what each branch picks out.")] = None,
    out: Out = Path("results/analysis"),
    overwrite: Overwrite = False,
    imports: Imports = None,
) -> None:
    """Print costs by part, and draw receptive fields, frequency responses and branches."""
    from ..workflows.analyze import parts, run

    import_modules(imports)
    opened = run.open_networks(networks or [])
    written = run.write_figures(opened, image, out, overwrite)
    for name, network in opened.items():
        print(name)
        print_table(parts.HEADER, parts.table(network))
    print(textwrap.fill(parts.WHY_THE_PAPER_DIFFERS, 100))
    print("Wrote", ", ".join(map(str, written)))
