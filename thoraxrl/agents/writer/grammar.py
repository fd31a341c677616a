"""Which word may come next, so that a report is made of whole sentences that agree with the calls and each other.

Left free, policy gradient splices phrases into sentences that score well and are not English.
"""

from collections.abc import Hashable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.settings import WriterSpec
from thoraxrl.data.vocabulary import END
from thoraxrl.metrics.coherence import phrases_of

ROOT = 0


class Grammar(nn.Module):
    """A tree of the sentences' prefixes. They are sorted, so each node leads to one run of them."""

    def __init__(self, spec: WriterSpec) -> None:
        super().__init__()
        vocabulary, self.max_tokens = spec.make_vocabulary(), spec.text.token_limit
        self.grounded = bool(spec.stated_as)
        # Where each finding has several wordings, no room can be kept for them, so they come first.
        within = spec.writer.findings_within if self.grounded else 0
        self.findings_within = self.max_tokens if within is None else within
        sentences = sorted(spec.sentences, key=lambda each: vocabulary.encode(each.text.split()))
        words = [tuple(each.text.split()) for each in sentences]
        tokens = list(map(vocabulary.encode, words))
        edges, runs, ends = dict[tuple[int, int], int](), [[0, 0]], [False]
        for number, sentence in enumerate(tokens):
            node = ROOT
            for token in sentence:
                if (node := edges.setdefault((node, token), len(runs))) == len(runs):
                    runs.append([number, number])
                    ends.append(False)
                runs[node][1] = number + 1
            ends[node] = True
        children = torch.full((len(runs), len(vocabulary)), ROOT, dtype=torch.int32)  # The root's run is empty.
        children[torch.tensor(list(edges)).unbind(1)] = torch.tensor(list(edges.values()), dtype=torch.int32)
        asserts, denies = (
            torch.tensor([[name in getattr(each, side) for name in spec.findings] for each in sentences]).float()
            for side in ("asserts", "denies")
        )
        repeats = _sharing([*each.topics, *phrases_of(own)] for each, own in zip(sentences, words, strict=True))
        tables = {
            "child": children,
            "runs": torch.tensor(runs),
            "ends": torch.tensor(ends),
            "lengths": torch.tensor(list(map(len, tokens))),
            "asserts": asserts,
            "denies": denies,
            "clashes": repeats | (asserts @ denies.T + denies @ asserts.T > 0),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    child: Tensor  # [nodes, vocabulary]
    runs: Tensor  # [nodes, 2]: the first sentence under each, and the one after the last
    ends: Tensor  # [nodes]
    lengths: Tensor  # [sentences]
    asserts: Tensor  # [sentences, findings]
    denies: Tensor  # [sentences, findings]
    clashes: Tensor  # [sentences, sentences]

    def masks(self, inputs: Tensor, calls: Tensor | None) -> Tensor:
        """[rows, steps, vocabulary]: what was allowed after each of the `inputs` [rows, steps]."""
        state, rows = GrammarState(self, len(inputs), calls), torch.arange(len(inputs), device=inputs.device)
        return torch.stack([state.step(previous, rows) for previous in inputs.T], dim=1)


class GrammarState:
    """Reports being written: where each is in its sentence, what it may still say, and what it still must."""

    def __init__(self, grammar: Grammar, rows: int, calls: Tensor | None) -> None:
        self._grammar, self._room = grammar, grammar.max_tokens
        self._nodes = grammar.runs.new_full((rows,), ROOT)
        self._open = grammar.ends.new_ones(rows, len(grammar.lengths))
        self._unstated = grammar.asserts.new_zeros(rows, grammar.asserts.shape[1])
        if calls is not None:
            self._unstated = (calls > 0.5).float().repeat_interleave(rows // len(calls), dim=0)
            self._open = (1 - self._unstated) @ grammar.asserts.T + self._unstated @ grammar.denies.T == 0
            if grammar.grounded:  # No sentence may shut out a statement that is still to come.
                due = self._unstated @ grammar.asserts.T
                self._open &= (due > 0) | (due @ grammar.clashes.float() == 0)
        self._choices = self._open.clone()  # The sentences that the one in hand may turn out to be.

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        """[rows, vocabulary]: what may follow the `previous` token of each of `rows`."""
        grammar = self._grammar
        nodes = grammar.child[self._nodes[rows], previous].long()
        ended, sentences = grammar.ends[nodes, None], grammar.runs[nodes, 0]
        nodes = nodes.masked_fill(ended[:, 0], ROOT)
        between = (nodes == ROOT)[:, None]
        closed = ended & F.embedding(sentences, grammar.clashes) | between & (grammar.lengths >= self._room)
        open_, unstated = self._open[rows] & ~closed, self._unstated[rows] * (1 - ended * grammar.asserts[sentences])
        stating = open_ & (unstated @ grammar.asserts.T > 0)
        must_state = stating.any(1, keepdim=True)
        # Room is kept for the findings, or training would learn to fill the report until there is none.
        overdue = grammar.max_tokens - self._room >= grammar.findings_within
        reserved = must_state * self._room if overdue else (stating * grammar.lengths).sum(1, keepdim=True)
        choices = torch.where(between, stating | open_ & (grammar.lengths + reserved < self._room), self._choices[rows])
        self._nodes[rows], self._open[rows], self._unstated[rows], self._choices[rows] = nodes, open_, unstated, choices
        self._room -= 1

        before = F.pad(choices.cumsum(1, dtype=torch.int16), (1, 0))
        runs = F.embedding(F.embedding(nodes, grammar.child), grammar.runs)  # Quicker than indexing.
        allowed = before.gather(1, runs[..., 1]) > before.gather(1, runs[..., 0])
        # A report is never empty, and no row is left without a choice.
        allowed[:, END] = (between & ~must_state)[:, 0] & (previous != END) | ~allowed.any(1)
        return allowed

    def reorder(self, parents: Tensor) -> None:
        for state in (self._nodes, self._open, self._unstated, self._choices):
            state.copy_(state[parents])


def _sharing(keys_of_each: Iterable[Sequence[Hashable]]) -> Tensor:
    """[items, items]: which have a key in common."""
    holders: dict[Hashable, list[int]] = {}
    items = list(keys_of_each)
    for item, keys in enumerate(items):
        for key in keys:
            holders.setdefault(key, []).append(item)
    sharing = torch.eye(len(items), dtype=torch.bool)
    for group in (torch.tensor(each) for each in holders.values() if each[1:]):
        sharing[group[:, None], group] = True
    return sharing
