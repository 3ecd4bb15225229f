"""Option files: reading, checking, and the ones that we ship."""

from .checking import check_options
from .reading import SHIPPED, copy_shipped, read_options

__all__ = ["SHIPPED", "check_options", "copy_shipped", "read_options"]
