"""A `CasDyFPhoto` stored with e8b4ed8, and a `PhotoNet` stored with 8a38f1f, give the pictures that they gave then.

Each archive was written by its release. Its network is narrow, with sparse random weights, so that it compresses.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from casdyf_basicsr import dehaze, load_network


@pytest.mark.parametrize("strength", [1, 1.5])
@pytest.mark.parametrize("file", ["tuned.pth", "tuned.safetensors"])
@pytest.mark.parametrize("release", ["e8b4ed8", "8a38f1f"])
def test_it_gives_the_same_picture(release, file, strength):
    with tarfile.open(Path(__file__).with_name(f"{release}-photo.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()
    hazy, expected = (np.array(Image.open(name)) for name in ("hazy.png", f"dehazed_{strength}.png"))
    assert np.abs(hazy.astype(int) - expected).mean() > 10
    assert np.abs(dehaze(load_network(file), hazy, strength).astype(int) - expected).max() <= 1
