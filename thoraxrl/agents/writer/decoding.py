"""Greedy, sampled and beam decoding, for any writer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from thoraxrl.agents.compute import casts_kept
from thoraxrl.agents.settings import DecodingSettings
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.base import Writer, compacts
from thoraxrl.agents.writer.grammar import GrammarState
from thoraxrl.agents.writer.prefixes import Runs
from thoraxrl.data.vocabulary import END

GREEDY = -1.0
TOKENS_BETWEEN_CHECKS = 8

Choose = Callable[[Tensor, Tensor, Tensor], Tensor]  # from logits, and their rows and positions, to columns


class Sequences(NamedTuple):
    tokens: np.ndarray  # [studies, tries, max_tokens], padded with the end token
    lengths: np.ndarray  # [studies, tries], counting the end token where it was written

    def first(self, tries: int) -> Sequences:
        return Sequences(self.tokens[:, :tries], self.lengths[:, :tries])

    def followed_by(self, more: Sequences) -> Sequences:
        """Each study's tries, and then those in `more`."""
        return Sequences(*(np.concatenate(parts, axis=1) for parts in zip(self, more, strict=True)))


def generate(writer: Writer, views: Views, settings: DecodingSettings) -> Sequences:
    """One report for each study."""
    features = writer.backbone(views)
    calls = writer.calls(features, settings)
    return decode(writer, writer.encode_with(features, calls), len(views.counts), settings, calls)


def decode(
    writer: Writer, encoded: Any, studies: int, settings: DecodingSettings, calls: Tensor | None = None
) -> Sequences:
    if settings.beams > 1:
        return beam_search(writer, encoded, studies, settings, calls)
    return sample(writer, encoded, np.full((studies, 1, writer.spec.text.token_limit), GREEDY), calls)


class Draws(NamedTuple):
    """The tokens that sampling had a choice of. A grammar leaves about half with none."""

    rows: Tensor  # [draws]: of the `studies * tries` reports
    steps: Tensor  # [draws]
    allowed: Tensor  # [draws, writable tokens]


class _Policy:
    """The writer's logits in float32, with a column for each of `tokens`. What it may not write now is at -inf."""

    def __init__(self, writer: Writer, encoded: Any, studies: int, tries: int, calls: Tensor | None) -> None:
        self._state, self._head = writer.start(encoded, studies, tries), writer.head(writer.writable)
        self.longest_run = getattr(self._state, "longest_run", 1)
        every = torch.arange(len(writer.never_written), device=_device(writer))
        self.tokens = every if writer.writable is None else writer.writable
        self._ever_allowed, self.grammar = ~writer.never_written[self.tokens], None
        if writer.grammar:
            called = None if calls is None else (calls > 0.5).cpu().numpy()
            self.grammar = GrammarState(writer.grammar, studies * tries, called, writer.never_written.cpu().numpy())

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        grammatical = self.grammar.step(previous.cpu().numpy(), rows.cpu().numpy()) if self.grammar else None
        return self._logits(self._state.step(previous, rows), grammatical)

    def feed(self, runs: Runs, wanted: np.ndarray, grammatical: np.ndarray) -> Tensor:
        """The logits after the `wanted` runs, for a caller that steps the grammar itself."""
        state: Any = self._state
        tokens, rows, index = (
            torch.from_numpy(each).to(self.tokens.device) for each in (runs.tokens, runs.rows, wanted)
        )
        hidden = state.feed(runs) if self.longest_run > 1 else state.step(tokens, rows)
        return self._logits(hidden.index_select(0, index), grammatical)

    def reorder(self, parents: Tensor) -> None:
        self._state.reorder(parents)
        if self.grammar:
            self.grammar.reorder(parents.cpu().numpy())

    def _logits(self, hidden: Tensor, grammatical: np.ndarray | None) -> Tensor:
        allowed = self._ever_allowed
        if grammatical is not None:
            allowed = allowed & torch.from_numpy(grammatical).to(hidden.device)
        return self._head(hidden).float().where(allowed, -torch.inf)


def nucleus(logits: Tensor, top_p: float) -> Tensor:
    """Only the likeliest tokens stay: the fewest whose probabilities reach `top_p`."""
    if top_p == 1:
        return logits
    ranked = logits.sort(descending=True).values
    kept = (ranked.softmax(-1).cumsum(-1) < top_p).sum(-1, keepdim=True).clamp(max=logits.shape[-1] - 1)
    return logits.masked_fill(logits < ranked.gather(-1, kept), -torch.inf)


def next_token_logits(writer: Writer, views: Views, prefixes: Tensor) -> Tensor:
    """[studies, vocabulary], after `prefixes` [studies, max_tokens] that are padded with the end token."""
    features = writer.backbone(views)
    calls = writer.calls(features, writer.spec.decoding)
    policy = _Policy(writer, writer.encode_with(features, calls), len(prefixes), 1, calls)
    rows = torch.arange(len(prefixes), device=prefixes.device)
    lengths = (prefixes != END).sum(1).clamp(max=writer.spec.text.token_limit - 1)
    inputs = F.pad(prefixes[:, : lengths.max()], (1, 0), value=END)
    logits = torch.stack([policy.step(previous, rows) for previous in inputs.T])[lengths, rows]
    return logits.new_full((len(rows), len(writer.spec.vocabulary)), -torch.inf).index_copy(1, policy.tokens, logits)


@torch.no_grad()
def sample(
    writer: Writer,
    encoded: Any,
    noise: np.ndarray,
    calls: Tensor | None = None,
    temperature: float = 1,
    top_p: float = 1,
    record: list[Draws] | None = None,
) -> Sequences:
    """Draw each token at its number in `noise` `[studies, tries, max_tokens]`, uniform on [0, 1).

    Where that is GREEDY the likeliest token is taken, so samples and their baseline share one pass.
    The caller supplies the noise so that a study's samples do not depend on its batch or its learner.
    Each step's draws are appended to `record`, if that is given.
    """
    studies, tries, steps = noise.shape
    draws = torch.from_numpy(noise.reshape(-1, steps)).to(_device(writer), torch.float32)
    all_greedy, any_greedy = bool((noise == GREEDY).all()), GREEDY in noise

    def choose(logits: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        if not all_greedy:
            logits = nucleus(logits if temperature == 1 else logits / temperature, top_p)
        if record is not None:
            record.append(Draws(rows, positions, ~logits.isneginf()))
        return logits.argmax(-1) if all_greedy else _draw(logits, draws[rows, positions], any_greedy)

    policy = _Policy(writer, encoded, studies, tries, calls)
    with casts_kept(writer):
        tokens = (_choice_by_choice if policy.grammar else _token_by_token)(policy, choose, *draws.shape)
    return _sequences(tokens.view(studies, tries, steps))


def _token_by_token(policy: _Policy, choose: Choose, reports: int, steps: int) -> Tensor:
    tokens = policy.tokens.new_full((reports, steps), END)
    chosen, unfinished = tokens[:, 0].clone(), torch.ones(reports, dtype=torch.bool, device=tokens.device)
    for step in range(steps):
        if (rows := _rows_to_run(unfinished, step)) is None:
            break
        chosen[rows] = policy.tokens[choose(policy.step(chosen[rows], rows), rows, torch.full_like(rows, step))]
        tokens[:, step] = chosen.masked_fill_(~unfinished, END)
        unfinished = chosen != END
    return tokens


def _choice_by_choice(policy: _Policy, choose: Choose, reports: int, steps: int) -> Tensor:
    """What the grammar forces is fed in together with the choice before it, where the writer can take that."""
    assert policy.grammar is not None
    tokens, writable = np.full((reports, steps + 1), END), policy.tokens.cpu().numpy()
    rows, previous = np.arange(reports), np.full(reports, END)
    while len(rows):
        runs, allowed = policy.grammar.run_on(previous, rows, policy.longest_run)
        tokens[rows.repeat(runs.counts), runs.positions] = runs.tokens
        # The first step is always made, so that `record` is never empty.
        goes_on = allowed[:, END + 1 :].any(1) | (runs.starts == 0)
        if not goes_on.any():
            break
        runs, allowed = runs.where(goes_on), allowed[goes_on]
        columns, positions = allowed.argmax(1), runs.starts + runs.counts - 1
        free = np.flatnonzero(np.count_nonzero(allowed, axis=1) > 1)
        places = (torch.from_numpy(each[free]).to(policy.tokens.device) for each in (runs.rows, positions))
        drawn = choose(policy.feed(runs, free, allowed[free]), *places).cpu().numpy()
        columns[free] = np.where(
            allowed[free, drawn], drawn, columns[free]
        )  # Logits that are not finite draw anything.
        rows, previous = runs.rows[columns != END], writable[columns[columns != END]]
    return torch.from_numpy(tokens[:, 1:].copy())


def _rows_to_run(unfinished: Tensor, step: int) -> Tensor | None:
    """None once every report has ended. On a GPU that is only asked now and then, and all rows run meanwhile."""
    if compacts(unfinished.device):
        rows = unfinished.nonzero()[:, 0]
        return rows if len(rows) else None
    if step % TOKENS_BETWEEN_CHECKS == TOKENS_BETWEEN_CHECKS - 1 and not unfinished.any():
        return None
    return torch.arange(len(unfinished), device=unfinished.device)


def _draw(logits: Tensor, noise: Tensor, any_greedy: bool) -> Tensor:
    cumulative = logits.softmax(-1).cumsum(-1)
    drawn = torch.searchsorted(cumulative, (1 - noise[:, None]).clamp(1e-9, 1) * cumulative[:, -1:])[:, 0]
    drawn = drawn.clamp(max=logits.shape[1] - 1)  # Weights that are not finite are found later, by their loss.
    return torch.where(noise == GREEDY, logits.argmax(-1), drawn) if any_greedy else drawn


@torch.no_grad()
def beam_search(
    writer: Writer, encoded: Any, studies: int, settings: DecodingSettings, calls: Tensor | None = None
) -> Sequences:
    """A finished report keeps its place in the beam until better ones push it out."""
    beams, steps, device = settings.beams, writer.spec.text.token_limit, _device(writer)
    state = _Policy(writer, encoded, studies, beams, calls)
    first_row = torch.arange(studies, device=device)[:, None] * beams
    tokens = torch.full((studies * beams, steps), END, device=device)
    chosen, lengths = tokens[:, 0].clone(), tokens[:, 0].clone()
    scores = torch.full((studies * beams,), -torch.inf, device=device)
    scores[first_row] = 0
    unfinished = scores == 0
    with casts_kept(writer):
        for step in range(steps):
            if (rows := _rows_to_run(unfinished, step)) is None:
                break
            log_probabilities = state.step(chosen[rows], rows).log_softmax(-1)
            words = log_probabilities.shape[1]
            extended = log_probabilities.new_full((len(scores), words), -torch.inf)
            extended[:, END] = scores
            extended[rows] = torch.where(unfinished[rows, None], scores[rows, None] + log_probabilities, extended[rows])
            lengths = lengths + unfinished
            ranked = extended / lengths.clamp(min=1)[:, None] ** settings.length_penalty
            best = ranked.view(studies, -1).topk(beams).indices
            parents, columns = (first_row + best // words).flatten(), (best % words).flatten()
            scores, lengths, tokens = extended[parents, columns], lengths[parents], tokens[parents]
            chosen = state.tokens[columns]
            tokens[:, step] = chosen
            state.reorder(parents)
            unfinished = (chosen != END) & scores.isfinite()
            if settings.length_penalty == 0:  # Scores only fall, so nothing can pass a finished report above it.
                unfinished = unfinished.view(studies, beams).cummin(1).values.flatten()
                scores = scores.masked_fill(~unfinished & (chosen != END), -torch.inf)
    return _sequences(tokens.view(studies, beams, steps)[:, :1])


def _sequences(tokens: Tensor) -> Sequences:
    array = tokens.cpu().numpy()
    return Sequences(array, np.minimum((array != END).sum(-1) + 1, array.shape[-1]))


def _device(writer: Writer) -> torch.device:
    return writer.backbone.mean.device
