"""`casdyf bench`: the authors' form and ours, in turn, on one machine. docs/speed.md gives the method."""
