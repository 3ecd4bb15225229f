"""Looking into options that are not checked yet, in which any value may be of the wrong kind."""

from typing import Any

Section = dict[str, Any]


def section_of(values: Section, key: str) -> Section:
    """Return `values[key]`, or an empty section if that is none, which the schema reports."""
    return values[key] if isinstance(values.get(key), dict) else {}
