"""`casdyf compare`: several methods on several test sets, under one protocol. docs/comparing.md describes it."""
