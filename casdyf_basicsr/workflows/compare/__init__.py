"""`casdyf compare`: several methods on one test set, under one protocol. docs/comparing.md describes it."""
