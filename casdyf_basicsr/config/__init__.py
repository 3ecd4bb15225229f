"""Option files: reading, checking, and the ones that we ship."""

from .reading import SHIPPED, copy_shipped, read_options
from .schema import check_options

__all__ = ["SHIPPED", "check_options", "copy_shipped", "read_options"]
