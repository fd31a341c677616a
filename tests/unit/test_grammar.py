"""Whatever its weights, a writer of whole sentences says what it called, once, and nothing against it."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from support import quick_recipe

from thoraxrl.agents.settings import DecodingSettings, WriterSpec
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.base import Writer, build_writer
from thoraxrl.agents.writer.decoding import beam_search, sample
from thoraxrl.agents.writer.grammar import GrammarState
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.studies import CHEXPERT_FINDINGS, Study
from thoraxrl.data.text import sentences_of, tokenise
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.decided import name_findings
from thoraxrl.metrics.findings.rules import RuleLabeller
from thoraxrl.policies.report.policy_gradient import _choices
from thoraxrl.tasks.report.grounding import is_grounded, plain_statements
from thoraxrl.tasks.report.sentences import TrainingSentences

REPORTS = [
    *["The heart is normal. The lungs are clear. No effusion or pneumothorax. No XXXX of edema."] * 2,
    *["The heart is enlarged. The heart is enlarged and there is an effusion. No effusion. No pneumothorax."] * 2,
    *["Mild cardiomegaly. Small effusion. The spine is straight. Clear lungs."] * 2,
    "Basilar atelectasis. The patient was seen on Tuesday.",
]
VOCABULARY = Vocabulary.from_counts(Counter(tokenise(" ".join(REPORTS))), 1)
CALLS = [[], ["Cardiomegaly"], ["Atelectasis", "Pleural Effusion"], ["Cardiomegaly", "Pleural Effusion"]]


def usable(reports, stated_as=None):
    studies = [Study(str(number), str(number), (), report=report) for number, report in enumerate(reports)]
    return TrainingSentences(studies, TextSettings()).allowed(VOCABULARY.words, RuleLabeller(), stated_as)


def writer_and_encoded(max_tokens, grounded=False, **writer):
    recipe = quick_recipe("report", None, **{"text.max_tokens": max_tokens}, writer=writer)
    values = recipe.model_dump(include=set(WriterSpec.model_fields))
    torch.manual_seed(0)
    stated_as = plain_statements(VOCABULARY.words, RuleLabeller()) if grounded else {}
    values |= {"vocabulary": VOCABULARY.words, "sentences": usable(REPORTS, stated_as), "stated_as": stated_as}
    writer = build_writer(WriterSpec(**values), False)
    return writer.eval(), writer.encode_images(Views(torch.randint(256, (len(CALLS), 32, 32)), [1] * len(CALLS)))


def as_tensor(calls):
    return torch.tensor([[name in each for name in CHEXPERT_FINDINGS] for each in calls])


def test_sentences_must_recur_and_hold_no_redaction_and_a_rare_finding_is_said_plainly():
    texts = {each.text for each in usable(REPORTS)}
    assert {"the spine is straight .", "atelectasis ."} <= texts
    assert not any(word in text for text in texts for word in ("tuesday", "xxxx", "basilar"))
    assert usable([REPORTS[0], REPORTS[-1]]) == []  # Free text is left free.


@pytest.fixture(params=[{"cpu"}, set()], ids=["compacting", "fixed shapes, as on a GPU"])
def either_way(request, monkeypatch):
    monkeypatch.setattr("thoraxrl.agents.writer.base.COMPACTING_DEVICES", request.param)


@pytest.mark.usefixtures("either_way")
def test_samples_and_beams_name_exactly_the_calls_in_known_sentences():
    (writer, encoded), calls = writer_and_encoded(60), as_tensor(CALLS)
    known = {tuple(each.text.split()) for each in writer.spec.sentences}
    sampled = sample(writer, encoded, np.random.default_rng(0).random((len(CALLS), 40, 60)), calls)
    searched = beam_search(writer, encoded, len(CALLS), DecodingSettings(beams=30, length_penalty=1), calls)
    for study, wanted in zip(np.concatenate([sampled.tokens, searched.tokens], axis=1), calls.tolist(), strict=True):
        reports = [VOCABULARY.decode(tokens) for tokens in study]
        assert len(set(map(tuple, reports))) > 5
        assert all(not faults(words) and known.issuperset(sentences_of(words)) for words in reports)
        assert (name_findings(RuleLabeller(), list(map(" ".join, reports)), CHEXPERT_FINDINGS) == wanted).all()


def test_a_grounded_report_keeps_room_for_its_findings_wherever_it_puts_them():
    writer, encoded = writer_and_encoded(14, grounded=True)
    written = sample(writer, encoded, np.random.default_rng(0).random((len(CALLS), 40, 14)), as_tensor(CALLS))
    reports = [list(map(VOCABULARY.decode, study)) for study in written.tokens]
    for study, calls in zip(reports, CALLS, strict=True):
        assert all(is_grounded(words, calls, writer.spec.stated_as) for words in study)
    assert len({words.index("enlarged") for words in reports[1]}) > 1


@pytest.mark.parametrize("word", ["normal", "clear", "the", "enlarged"])
def test_a_forbidden_word_is_not_written_even_where_its_sentence_leaves_no_choice(word):
    (writer, encoded), calls = writer_and_encoded(60), as_tensor(CALLS)

    def reports():
        sampled = sample(writer, encoded, np.random.default_rng(0).random((len(CALLS), 20, 60)), calls)
        searched = beam_search(writer, encoded, len(CALLS), DecodingSettings(beams=3), calls)
        return [VOCABULARY.decode(each) for study in sampled.followed_by(searched).tokens for each in study]

    assert any(word in words for words in reports())
    writer.never_written[VOCABULARY.encode([word])] = True
    known = {tuple(each.text.split()) for each in writer.spec.sentences}
    assert all(words and word not in words and known.issuperset(sentences_of(words)) for words in reports())


def test_a_finding_is_not_put_off_for_long():
    def latest(**settings):
        writer, encoded = writer_and_encoded(60, grounded=True, grid=2, **settings)
        written = sample(writer, encoded, np.random.default_rng(0).random((len(CALLS), 40, 60)), as_tensor(CALLS))
        said = [list(sentences_of(VOCABULARY.decode(tokens))) for tokens in written.tokens[1]]
        return max(sentences.index(("the", "heart", "is", "enlarged", ".")) for sentences in said)

    assert latest(findings_within=0) == 0 and latest(findings_within=1) == 1 < latest()


@pytest.mark.parametrize("calls", [None, as_tensor([["Fracture"]] * len(CALLS))], ids=["no caller", "no words for it"])
def test_every_report_ends_in_time(calls):
    writer, encoded = writer_and_encoded(12)
    written = sample(writer, encoded, np.random.default_rng(0).random((len(CALLS), 40, 12)), calls)
    reports = [VOCABULARY.decode(tokens) for study in written.tokens for tokens in study]
    assert max(map(len, reports)) == 11
    assert not any(map(faults, reports))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("layers", [1, 3])
def test_feeding_forced_words_in_runs_writes_the_same_reports_in_fewer_steps(monkeypatch, layers):
    writer, _ = writer_and_encoded(60, memory_slots=0, decoder_layers=layers)
    encoded, calls = writer.encode_images(Views(torch.randint(256, (6, 32, 32)), [1, 2, 2, 1])), as_tensor(CALLS)
    noise, in_runs, one_by_one = np.random.default_rng(0).random((len(CALLS), 9, 60)), [], []
    with monkeypatch.context() as patch:  # Nothing may depend on what the cache's memory held before.
        patch.setattr(torch.Tensor, "new_empty", lambda self, *shape: self.new_full(shape, torch.nan))
        quick = sample(writer, encoded, noise, calls, temperature=0.2, record=in_runs)
    with torch.autocast("cpu", torch.bfloat16):
        halved = sample(writer, encoded, noise, calls, temperature=0.2)
    assert (halved.tokens == quick.tokens).all(-1).mean() > 0.5
    monkeypatch.setattr(writer, "start", partial(Writer.start, writer))
    plain = sample(writer, encoded, noise, calls, temperature=0.2, record=one_by_one)
    assert (quick.tokens == plain.tokens).all() and len(np.unique(quick.lengths)) > 5
    assert len(in_runs) < 0.7 * len(one_by_one)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("memory_slots", [0, 2])
def test_the_gradient_is_taken_under_the_policy_that_sampled(memory_slots):
    (writer, encoded), calls = writer_and_encoded(60, memory_slots=memory_slots), as_tensor(CALLS)
    noise = np.random.default_rng(0).random((len(CALLS), 5, 60))
    record = []
    reports = Reports(*sample(writer, encoded, noise, calls, record=record), torch.device("cpu"))
    places, allowed = _choices(record, reports, samples=5, written=5)
    assert len(writer.writable) < len(VOCABULARY) and 0 < len(places) < len(reports.targets)
    masks = torch.nn.functional.one_hot(reports.targets, len(VOCABULARY)).bool()
    masks[places[:, None], writer.writable] = allowed
    state, rows = (
        GrammarState(writer.grammar, len(CALLS) * 5, calls.numpy(), writer.never_written.numpy()),
        np.arange(len(CALLS) * 5),
    )
    replayed = np.stack([state.step(previous, rows) for previous in reports.inputs.T.numpy()], axis=1)
    assert reports.slots.unpad(torch.from_numpy(replayed)).equal(masks[:, writer.writable])
    cumulative = writer.logits(encoded, reports).where(masks, -torch.inf).softmax(-1).cumsum(-1)
    draws = 1 - reports.slots.unpad(torch.from_numpy(noise[..., : reports.steps, None].copy()))
    assert (cumulative < draws).sum(-1).equal(reports.targets)
