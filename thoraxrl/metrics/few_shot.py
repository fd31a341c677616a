"""N-way, K-shot episodes, answered by the nearest class mean."""

from collections.abc import Sequence

import numpy as np

QUERIES = 10


def draw_episode(
    members: Sequence[np.ndarray], patients: np.ndarray, shots: int, random: np.random.Generator
) -> list[np.ndarray]:
    """For each class, `shots` studies and then up to QUERIES more. No patient is drawn twice."""
    drawn: list[list[int]] = [[] for _ in members]
    used: set[int] = set()
    # The rarest class chooses first, so that it does not lose a patient to a class that has plenty.
    for kind in sorted(range(len(members)), key=lambda kind: len(members[kind])):
        for study in random.permutation(members[kind]).tolist():
            if len(drawn[kind]) == shots + QUERIES:
                break
            if patients[study] not in used:
                used.add(patients[study])
                drawn[kind].append(study)
    return list(map(np.array, drawn))


def episode_accuracy(features: np.ndarray, episode: Sequence[np.ndarray], shots: int) -> dict[str, float]:
    """The mean over classes, so that chance is 1 / ways however many queries each has."""
    accuracy = {}
    for distance in ("euclidean", "cosine"):
        centres = np.stack([features[studies[:shots]].mean(0) for studies in episode])
        lengths = np.linalg.norm(centres, axis=1)
        right = []
        for kind, studies in enumerate(episode):
            products = features[studies[shots:]] @ centres.T
            nearness = products / lengths.clip(1e-12) if distance == "cosine" else 2 * products - lengths**2
            right.append((nearness.argmax(1) == kind).mean())
        accuracy[distance] = float(np.mean(right))
    return accuracy
