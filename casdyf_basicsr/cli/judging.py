"""compare, analyze and bench."""

import json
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
    from ..allocator import reuse_freed_memory
    from ..checked import check
    from ..compare import report, run
    from ..compare.settings import CompareSettings, parse_sources
    from ..config import read_options
    from ..files import refuse_to_replace
    from ..inference import pick_device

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
    from ..analysis import parts, run

    import_modules(imports)
    opened = run.open_networks(networks or [])
    written = run.write_figures(opened, image, out, overwrite)
    for name, network in opened.items():
        print(name)
        print_table(parts.HEADER, parts.table(network))
    print(textwrap.fill(parts.WHY_THE_PAPER_DIFFERS, 100))
    print("Wrote", ", ".join(map(str, written)))


@app.command()
def bench(
    cases: Annotated[list[str] | None, typer.Argument(help="Such as train:8x256x256, infer:460x620 or loader.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Also write the figures here.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="Timed calls. [default: 20 on a GPU, else 3]")] = None,
    width: Annotated[int, typer.Option(min=8, help="The network's width.")] = 32,
    device: Device = "auto",
) -> None:
    """Time the authors' form of the network and ours, in turn."""
    from ..bench import run
    from ..inference import pick_device
    from ..tables import write_text

    results = run.benchmark(cases or [], pick_device(device), width, repeats)
    print(results["hardware"])
    print_table(run.HEADER, run.table(results))
    if json_file is not None:
        write_text(json_file, json.dumps(results, indent=2))
