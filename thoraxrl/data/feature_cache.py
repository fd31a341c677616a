"""A frozen network's features of each image, computed once and kept on disk."""

import hashlib
import shutil
from collections.abc import Callable

import numpy as np

from thoraxrl.files import atomically, cache_folder

DISK_RESERVE_BYTES = 5 * 2**30


class FeatureCache:
    """`fingerprint` must change with anything that changes what `encode` gives for an image."""

    def __init__(self, encode: Callable[[np.ndarray], np.ndarray], fingerprint: str) -> None:
        self._encode = encode
        self._folder = cache_folder("features") / fingerprint
        self._folder.mkdir(exist_ok=True)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        files = [self._folder / f"{hashlib.sha256(view.data).hexdigest()[:32]}.npy" for view in pixels]
        features = {}
        for file in files:
            try:
                features[file] = np.load(file)
            except FileNotFoundError, EOFError, ValueError:  # A power cut can leave a short file.
                continue
        if missing := {file: view for view, file in enumerate(files) if file not in features}:
            features |= zip(missing, self._encode(pixels[list(missing.values())]), strict=True)
            if shutil.disk_usage(self._folder).free > DISK_RESERVE_BYTES:
                for file in missing:
                    with atomically(file) as partial:
                        np.save(partial, features[file])
        return np.stack([features[file] for file in files])
