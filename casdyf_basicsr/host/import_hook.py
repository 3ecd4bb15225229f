"""BasicSR has no plugin mechanism, so we step in when it is imported."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _BasicsrFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "basicsr":
            return None
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_register(module: "ModuleType") -> None:
            restore_functional_tensor()
            restore_distutils()
            execute(module)
            _register()

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def install() -> None:
    if "basicsr" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _BasicsrFinder())


def restore_functional_tensor() -> None:
    """BasicSR's PyPI release imports one function from a module that torchvision has since removed."""
    from torchvision.transforms import functional

    sys.modules.setdefault("torchvision.transforms.functional_tensor", functional)


def restore_distutils() -> None:
    """BasicSR imports distutils, which Python 3.12 removed. Without .pth files, setuptools' copy is not found."""
    from importlib import import_module, util

    if util.find_spec("distutils") is None:
        import_module("setuptools")


def _register() -> None:
    from .registration import register

    register()
