"""What the tests use of scripts/, which is no package."""

import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "scripts"
sys.path.append(str(SCRIPTS))

from bench_network import CONTENDERS  # noqa: E402
from yardstick import Yardstick  # noqa: E402

__all__ = ["CONTENDERS", "SCRIPTS", "Yardstick"]
