"""The old home of `is_ordinary_norm`."""

from .generic import is_ordinary_norm  # noqa: F401
