"""The old name of `code_hashes.functions_hash`."""

from .code_hashes import functions_hash as function_fingerprint  # noqa: F401
