"""Copy a folder's photos into two halves that share no scene: python scripts/split_by_scene.py PHOTOS OUT

Two photos show one scene if their edges agree, as frames of a video do, or if enough of their keypoints fit one
similarity transform, as crops do. Either may be mirrored. OUT gets the folders `a` and `b`, and `scenes.csv`.
"""

import argparse
import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

from casdyf_basicsr.data.likeness import Edges
from casdyf_basicsr.utils.tables import write_csv

SIDE = 480
KEYPOINTS = 300
MIN_AGREEMENT = 0.25
MIN_INLIERS = 7


class Keypoints(NamedTuple):
    places: np.ndarray
    descriptors: np.ndarray


def shrunk(path: Path) -> np.ndarray:
    image = cv2.imread(str(path))
    if image is None:
        raise SystemExit(f"Cannot read {path}.")
    scale = SIDE / max(image.shape[:2])
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def keypoints(image: np.ndarray) -> Keypoints:
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    # Fog leaves too little contrast for SIFT, until it is equalised.
    found, descriptors = cv2.SIFT.create(KEYPOINTS).detectAndCompute(cv2.createCLAHE(4).apply(grey), None)
    if descriptors is None:
        return Keypoints(np.zeros((0, 2), np.float32), np.zeros((0, 128), np.float32))
    places = np.array([x.pt for x in found], np.float32)
    return Keypoints(places, descriptors / np.linalg.norm(descriptors, axis=1)[:, None])


def inliers(first: Keypoints, second: Keypoints) -> int:
    """Return how many places match, under one similarity transform."""
    if min(len(first.places), len(second.places)) < MIN_INLIERS:
        return 0
    cosines = first.descriptors @ second.descriptors.T
    nearest = cosines.argmax(1)
    matched = (cosines[:, nearest].argmax(0) == np.arange(len(nearest))) & (cosines.max(1) > 0.9)
    if matched.sum() < MIN_INLIERS:
        return 0
    _, fits = cv2.estimateAffinePartial2D(first.places[matched], second.places[nearest[matched]], maxIters=500)
    return len(np.unique(first.places[matched][fits.ravel() > 0].round(), axis=0))


def scenes_of(paths: list[Path]) -> np.ndarray:
    """Return a number for each photo's scene."""
    images = [shrunk(path) for path in paths]
    views = [images, [cv2.flip(image, 1) for image in images]]
    edges = np.array([[Edges.of(image).directions for image in view] for view in views])
    points = [[keypoints(image) for image in view] for view in views]
    linked = (edges @ edges[0].T >= MIN_AGREEMENT).any(0)
    for first, second in zip(*np.triu_indices(len(paths), 1), strict=True):
        linked[first, second] |= any(inliers(points[0][first], view[second]) >= MIN_INLIERS for view in points)
    return connected_components(linked, directed=False)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--one-each", action="store_true", help="Copy only each scene's first photo.")
    args = parser.parse_args()
    paths = sorted(path for path in args.photos.glob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        parser.error(f"{args.photos} has no JPEG or PNG files")
    if args.out.exists():
        parser.error(f"{args.out} exists already")
    by_number: dict[int, list[Path]] = {}
    for path, number in zip(paths, scenes_of(paths), strict=True):
        by_number.setdefault(number, []).append(path)
    scenes = list(by_number.values())
    # The largest first, so that the halves come out even. A hash shuffles the rest in the same way everywhere.
    scenes.sort(key=lambda scene: (-len(scene), hashlib.sha256(scene[0].name.encode()).digest()))
    counts = {"a": 0, "b": 0}
    rows = []
    for number, scene in enumerate(scenes):
        half = min(counts, key=counts.__getitem__)
        counts[half] += len(scene)
        (args.out / half).mkdir(parents=True, exist_ok=True)
        for path in scene[:1] if args.one_each else scene:
            shutil.copy(path, args.out / half)
        rows += [{"photo": path.name, "scene": number, "half": half} for path in scene]
    write_csv(args.out / "scenes.csv", rows)
    print(f"{len(paths)} photos of {len(scenes)} scenes: {counts['a']} in a, and {counts['b']} in b.")


if __name__ == "__main__":
    main()
