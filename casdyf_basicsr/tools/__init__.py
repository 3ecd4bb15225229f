"""The researcher's tools: check, demo, compare, curves, analyze and bench."""
