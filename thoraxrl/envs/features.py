"""Observing a frozen backbone's features in place of pixels, each computed once and kept on disk."""

import hashlib
import shutil
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np

from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch, Observed
from thoraxrl.files import atomically, cache_folder

DISK_RESERVE_BYTES = 5 * 2**30


class FeatureEnvBatch(EnvBatch):
    """`fingerprint` must change with anything that changes what `encode` gives for an image."""

    def __init__(
        self, make_env: Callable[[], gymnasium.Env], encode: Callable[[np.ndarray], np.ndarray], fingerprint: str
    ) -> None:
        self._encode = encode
        self._folder = cache_folder("features") / fingerprint
        self._folder.mkdir(exist_ok=True)
        super().__init__(make_env)

    def observed(self, observations: Sequence[Observation]) -> Observed:
        pixels, view_counts, extras = super().observed(observations)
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
        return Observed(np.stack([features[file] for file in files]), view_counts, extras)
