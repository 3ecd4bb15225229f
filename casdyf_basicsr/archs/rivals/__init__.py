"""Networks of the paper's Table I, one a file. docs/networks.md credits them."""
