"""Option files: reading, checking, and the ones that we ship."""

from .reading import read_options
from .schema import check_options
from .shipped import SHIPPED, copy_shipped

__all__ = ["SHIPPED", "check_options", "copy_shipped", "read_options"]
