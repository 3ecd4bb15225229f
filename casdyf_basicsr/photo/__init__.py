"""The photo tool: the `photo` network with its loss and haze, and dehazing arrays, files and video with any network."""
