"""`casdyf bench`: the network plain and accelerated, the loader, and `photo`. docs/speed.md gives the method."""
