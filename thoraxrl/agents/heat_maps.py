"""Where in the image an answer came from: integrated gradients over the backbone's patches.

The starting point is the study with every patch replaced by its mean patch, so a map shows what local detail
adds. It needs only gradients, and so works for any plugged-in agent.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from thoraxrl.agents.classifier.network import MAIN, Classifier
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer import Writer
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.text import readable, sentences_of
from thoraxrl.metrics.findings.decided import name_findings
from thoraxrl.metrics.findings.labeller import Labeller

STEPS = 8


def label_maps(classifier: Classifier, pixels: Tensor, labels: Sequence[int], head: str) -> np.ndarray:
    """[labels, views, size, size] from 0 to 1, for one study's `pixels` [views, size, size]."""
    return _maps(classifier, pixels, lambda path: getattr(classifier.team(path), head)[:, MAIN, list(labels)].sum(0))


def finding_maps(
    writer: Writer, pixels: Tensor, words: Sequence[str], labeller: Labeller
) -> list[tuple[str, np.ndarray]]:
    """Each sentence of a report that states a finding, and its map. The others have nothing to point at."""
    sentences, vocabulary = list(sentences_of(words)), writer.spec.make_vocabulary()
    if not sentences:
        return []
    named = name_findings(labeller, list(map(" ".join, sentences)), writer.spec.findings).any(1)
    # Where the labeller cannot read the report, any sentence may state one.
    if not len(stating := np.flatnonzero(named | ~labeller.reads([" ".join(words)]))):
        return []
    maps = sentence_maps(writer, pixels, list(map(vocabulary.encode, sentences[: stating[-1] + 1])))
    return [(readable(sentences[number]), maps[number]) for number in stating]


def sentence_maps(writer: Writer, pixels: Tensor, sentences: Sequence[Sequence[int]]) -> np.ndarray:
    """[sentences, views, size, size]: what made each sentence of the report likely, given those before it.

    A sentence that reports a called finding had no choice, so its map is that of the call.
    """
    spec, vocabulary = writer.spec, writer.spec.make_vocabulary()
    asserts = {s.text: s.asserts for s in spec.sentences} | {text: [name] for name, text in spec.stated_as.items()}
    named = [list(map(spec.findings.index, asserts.get(" ".join(vocabulary.decode(ids)), ()))) for ids in sentences]
    tokens = np.tile(np.concatenate(sentences), (STEPS, 1, 1))
    reports = Reports(tokens, np.full((STEPS, 1), tokens.shape[-1]), pixels.device)
    ends = list(accumulate(map(len, sentences)))

    def log_probabilities(path: Views) -> Tensor:
        nll = F.cross_entropy(writer.logits(writer.encode(path), reports), reports.targets, reduction="none")
        scores = [-part.sum() for part in nll.view(STEPS, -1).sum(0).tensor_split(ends[:-1])]
        if writer.finding_classifier is not None:
            called = writer.finding_classifier.probe(path).sum(0)
            scores = [called[own].sum() if own else score for own, score in zip(named, scores, strict=True)]
        return torch.stack(scores)

    return _maps(writer, pixels, log_probabilities)


@torch.enable_grad()
def _maps(network: Classifier | Writer, pixels: Tensor, scores: Callable[[Views], Tensor]) -> np.ndarray:
    with torch.no_grad():
        features = (study := network.backbone(Views(pixels, [len(pixels)]))).data
    detail = features - features.mean((0, 1, 2))
    shares = (torch.arange(STEPS, device=pixels.device) + 0.5) / STEPS
    path = (features - shares.view(-1, 1, 1, 1, 1) * detail).requires_grad_()
    outputs = scores(study.repeated(STEPS).holding(path.flatten(0, 1)))
    gradients = [torch.autograd.grad(output, path, retain_graph=True)[0].mean(0) for output in outputs]
    coarse = (torch.stack(gradients) * detail).sum(-1).relu()
    maps = F.interpolate(coarse, pixels.shape[-2:], mode="bicubic").relu()
    return (maps / maps.amax((1, 2, 3), keepdim=True).clamp(min=1e-12)).cpu().numpy()
