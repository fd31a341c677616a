"""The reward of 960 pairs of reports, 80 at a time, as in an update with 16 studies and 5 samples."""

from types import SimpleNamespace

import numpy as np
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from nltk.translate.meteor_score import single_meteor_score
from rouge_score.rouge_scorer import RougeScorer

from benchmarks.measure import Job, Setting
from benchmarks.nltk_wordnet import open_wordnet
from thoraxrl.data.reading import read_dataset
from thoraxrl.envs import REPORT_ENV_ID
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.making import EnvMaker

UPDATES, STUDIES, SAMPLES = 12, 16, 5


def _updates(setting: Setting) -> list[tuple[EnvBatch, list[dict], np.ndarray, np.ndarray]]:
    """Each study's "samples" are the reports of other studies."""
    make = EnvMaker(REPORT_ENV_ID, {"data": read_dataset(setting.data / "report")}, {})
    updates = []
    for update in range(UPDATES):
        envs = EnvBatch(make)
        _, others = envs.reset([Key(1000 * (update + 1) + seed) for seed in range(STUDIES * SAMPLES)])
        targets = np.stack([info["target"] for info in others]).reshape(STUDIES, SAMPLES, -1)
        _, infos = envs.reset([Key(update * STUDIES + seed) for seed in range(STUDIES)])
        updates.append((envs, infos, targets.clip(min=0), (targets >= 0).sum(-1)))
    return updates


def ours(setting: Setting) -> Job:
    updates = _updates(setting)
    return Job(lambda: [envs.play(tokens, lengths).returns for envs, _, tokens, lengths in updates])


def nltk_and_rouge_score(setting: Setting) -> Job:
    updates, wordnet, smoothing = _updates(setting), open_wordnet(setting.scratch), SmoothingFunction().method1
    rouge, words = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=str.split)), updates[0][0].env.vocabulary
    pairs = [
        ([words[token] for token in tokens[row, sample, : lengths[row, sample]]], list(infos[row]["reference"]))
        for _, infos, tokens, lengths in updates
        for row, sample in np.ndindex(lengths.shape)
    ]

    def reward(written: list[str], reference: list[str]) -> float:
        bleu = sentence_bleu([[*reference, "<end>"]], written, smoothing_function=smoothing)
        written = written[:-1] if written[-1] == "<end>" else written
        precision, recall, _ = rouge.score(" ".join(reference), " ".join(written))["rougeL"]
        rouge_l = 2.44 * precision * recall / (recall + 1.44 * precision) if recall else 0
        mean = (5 * bleu + single_meteor_score(reference, written, wordnet=wordnet) + 5 * rouge_l) / 11
        return ((1 - np.tanh(mean)) ** 2 + 1) * mean

    job = Job(lambda: [reward(*pair) for pair in pairs])
    np.testing.assert_allclose(np.ravel(ours(setting).run()), job.run(), atol=1e-12)
    return job
