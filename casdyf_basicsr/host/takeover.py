"""Putting our option parser in front of BasicSR's, in a BasicSR that we can drive."""

import argparse
import inspect
import re
import sys
from collections.abc import Callable, Collection
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from ..utils.errors import CasdyfError, one_line, report_without_traceback

_OUR_WORDS = ("_base_", "custom_imports", "CasDyFNet", "PairedHazeDataset", "SyntheticHazeDataset")


def connect_if_possible() -> None:
    """Projects such as CodeFormer bundle a `basicsr` of their own. It is left alone, and only our runs are told."""
    try:
        if "basicsr.utils.registry" not in sys.modules:
            raise _cannot_drive("importing it sets up no registries")
        connect()
    except CasdyfError as error:
        if not _is_our_command() and _options_mention(_OUR_WORDS):  # our commands stop with this error later
            print(f"Warning: {error}", file=sys.stderr)


def connect(*needed: str) -> None:
    """Register our names and wrap `parse_options`, once. `needed` are further functions, as `module:name`."""
    for function in (*needed, "utils.options:parse_options", "models.base_model:BaseModel"):
        module, _, name = f"basicsr.{function}".partition(":")
        try:
            getattr(import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise _cannot_drive(f"{module}.{name} is missing ({one_line(error)})") from error
    from .registration import register

    register()
    stock = sys.modules["basicsr.utils.options"].parse_options
    if not hasattr(stock, "takes_over"):
        ours = _take_over_our_runs(stock)
        for module in ("basicsr.utils.options", "basicsr.train", "basicsr.test"):
            if getattr(sys.modules.get(module), "parse_options", None) is stock:
                vars(sys.modules[module])["parse_options"] = ours


def _cannot_drive(reason: str) -> CasdyfError:
    folder = next(iter(getattr(sys.modules.get("basicsr"), "__path__", ())), "this environment")
    return CasdyfError(
        f"casdyf_basicsr cannot drive the BasicSR in {folder}: {reason}. "
        "Install BasicSR 1.4.2, and run `casdyf train` or `casdyf test` outside that project."
    )


def _take_over_our_runs(stock_parse_options: Callable[..., Any]) -> Callable[..., Any]:
    """`python basicsr/train.py` runs a second copy of that file, which only its call of `parse_options` gives away."""
    from .registration import our_names

    replaced: list[tuple[dict[str, Any], str, Any]] = []

    @wraps(stock_parse_options)
    def parse_options(*args: Any, **kwargs: Any) -> Any:  # forks add arguments
        if replaced:  # by an earlier run in this process, which may also still hold its log and its lock
            from .pipeline import finish

            finish()
        while replaced:
            namespace, name, stock = replaced.pop()
            namespace[name] = stock
        lacks_file = _is_our_command() and _option_file() is None  # our reader says where to get one
        if lacks_file or _options_mention({*_OUR_WORDS, *our_names()}):
            is_train = inspect.signature(stock_parse_options).bind(*args, **kwargs).arguments.get("is_train", True)
            script = sys._getframe(1).f_globals
            if run := _start(script, is_train):
                for name, repair in _repairs_that_fit(run, script, is_train).items():
                    replaced.append((script, name, script[name]))
                    script[name] = repair
                return run.opt, run.args
        return stock_parse_options(*args, **kwargs)

    vars(parse_options)["takes_over"] = True
    return parse_options


def _start(script: dict[str, Any], is_train: bool) -> Any:
    """`script` is the namespace of the pipeline that is running. None means that the run is not ours."""
    from .admission import our_options
    from .parsing import parse_arguments
    from .pipeline import Run

    report_without_traceback()
    args = parse_arguments()
    options = our_options(args, is_train)
    return None if options is None else Run(script, args, options, is_train)


def _repairs_that_fit(run: Any, script: dict[str, Any], is_train: bool) -> dict[str, Any]:
    """Training without a repair could lose a run. A test goes on, as people's own scripts use only some steps."""
    repairs = run.repairs()
    if lacking := [name for name in repairs if name not in script]:
        fault = f"{script.get('__file__', 'This script')} lacks {', '.join(lacking)}, which casdyf_basicsr replaces"
        if is_train:
            raise CasdyfError(f"{fault}. Train with BasicSR 1.4.2's train.py.")
        print(f"Warning: {fault}.", file=sys.stderr)
    return {name: repair for name, repair in repairs.items() if name in script}


def _is_our_command() -> bool:
    return sys.argv[0].startswith("casdyf ")


def _option_file() -> Path | None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-opt", nargs="?")
    path = parser.parse_known_args()[0].opt
    return Path(path) if path and Path(path).is_file() else None


def _options_mention(words: Collection[str]) -> bool:
    """A look at the bytes, so that our stricter reader never sees a stock option file."""
    path = _option_file()
    if path is None:
        return False
    with path.open("rb") as file:
        text = re.sub(r"(^|\s)#.*", "", file.read(2**20).replace(b"\0", b"").decode("latin-1"))
    return not set(words).isdisjoint(re.findall(r"\w+", " ".join([text, *sys.argv[1:]]), re.ASCII))
