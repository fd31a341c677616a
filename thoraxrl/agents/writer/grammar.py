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
    """A tree of the sentences' prefixes. They are sorted, so each node leads to one run of them.

    Nodes are numbered depth by depth, so a node's children are one run too, and no table is as wide as the vocabulary.
    """

    def __init__(self, spec: WriterSpec) -> None:
        super().__init__()
        vocabulary, self.max_tokens = spec.make_vocabulary(), spec.text.token_limit
        self.grounded = bool(spec.stated_as)
        # Where each finding has several wordings, no room can be kept for them, so they come first.
        within = spec.writer.findings_within if self.grounded else 0
        self.findings_within = self.max_tokens if within is None else within
        sentences = sorted(spec.sentences, key=lambda each: vocabulary.encode(each.text.split()))
        words = [tuple(each.text.split()) for each in sentences]
        tokens = [tuple(vocabulary.encode(each)) for each in words]
        runs: dict[tuple[int, ...], list[int]] = {(): [0, 0]}  # The root's run is empty.
        for number, sentence in enumerate(tokens):
            for length in range(1, len(sentence) + 1):
                runs.setdefault(sentence[:length], [number, number])[1] = number + 1
        prefixes, whole = sorted(runs, key=lambda prefix: (len(prefix), prefix)), set(tokens)
        node_of = {prefix: node for node, prefix in enumerate(prefixes)}
        parents = torch.tensor([-1, *(node_of[prefix[:-1]] for prefix in prefixes[1:])])
        last_tokens = torch.tensor([END, *(prefix[-1] for prefix in prefixes[1:])])
        used, columns = last_tokens.unique(return_inverse=True)
        children = torch.searchsorted(parents, torch.arange(len(prefixes) + 1))
        self._kinds, self.most_children = len(vocabulary), int(children.diff().max())
        asserts, denies = (
            torch.tensor([[name in getattr(each, side) for name in spec.findings] for each in sentences]).float()
            for side in ("asserts", "denies")
        )
        repeats = _sharing([*each.topics, *phrases_of(own)] for each, own in zip(sentences, words, strict=True))
        clashes = repeats | (asserts @ denies.T > 0)
        clashes = clashes | clashes.T
        tables = {
            "tokens": used,
            "edges": parents * self._kinds + last_tokens,
            "columns": columns,
            "children_from": children,
            "runs": torch.tensor([runs[prefix] for prefix in prefixes]),
            "ends": torch.tensor([prefix in whole for prefix in prefixes]),
            "lengths": torch.tensor(list(map(len, tokens))),
            "asserts": asserts,
            "denies": denies,
            "clashes": clashes,
            "shut_out": torch.stack([clashes[stating].any(0) for stating in asserts.T > 0]).float(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    tokens: Tensor  # all that the sentences use, in order. The end token is the first.
    edges: Tensor  # [nodes]: each one's parent and last token, as one number that rises from node to node
    columns: Tensor  # [nodes]: where its last token is among `tokens`
    children_from: Tensor  # [nodes + 1]
    runs: Tensor  # [nodes, 2]: the first sentence under each, and the one after the last
    ends: Tensor  # [nodes]
    lengths: Tensor  # [sentences]
    asserts: Tensor  # [sentences, findings]
    denies: Tensor  # [sentences, findings]
    clashes: Tensor  # [sentences, sentences]
    shut_out: Tensor  # [findings, sentences]: those that clash with a statement of the finding

    def child(self, nodes: Tensor, tokens: Tensor) -> Tensor:
        """The root, where no sentence goes on in that way."""
        edges = nodes * self._kinds + tokens
        found = torch.searchsorted(self.edges, edges).clamp(max=len(self.edges) - 1)
        return found.where(self.edges[found] == edges, ROOT)


class GrammarState:
    """Reports being written: where each is in its sentence, what it may still say, and what it still must."""

    def __init__(self, grammar: Grammar, rows: int, calls: Tensor | None, compacts: bool) -> None:
        self._grammar, self._room, self._compacts = grammar, grammar.max_tokens, compacts
        self._nodes = grammar.runs.new_full((rows,), ROOT)
        self._open = grammar.ends.new_ones(rows, len(grammar.lengths))
        self._unstated = grammar.asserts.new_zeros(rows, grammar.asserts.shape[1])
        if calls is not None:
            self._unstated = (calls > 0.5).float().repeat_interleave(rows // len(calls), dim=0)
            self._open = (1 - self._unstated) @ grammar.asserts.T + self._unstated @ grammar.denies.T == 0
            if grammar.grounded:  # No sentence may shut out a statement that is still to come.
                self._open &= (self._unstated @ grammar.asserts.T > 0) | (self._unstated @ grammar.shut_out == 0)
        # Of the sentences that the one in hand may turn out to be, how many come before each.
        self._choices_before = grammar.runs.new_zeros(rows, len(grammar.lengths) + 1, dtype=torch.int16)

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        """[rows, grammar.tokens]: what may follow the `previous` token of each of `rows`."""
        grammar = self._grammar
        reached = grammar.child(self._nodes[rows], previous)
        self._nodes[rows] = nodes = reached.masked_fill(grammar.ends[reached], ROOT)
        between = nodes == ROOT
        may_end, starting = torch.zeros_like(between), between.nonzero()[:, 0] if self._compacts else slice(None)
        may_end[starting] = self._start_sentences(rows[starting], reached[starting], between[starting, None])
        self._room -= 1

        first, last = grammar.children_from[nodes, None], grammar.children_from[nodes + 1, None]
        widest = int((last - first).max()) if self._compacts else grammar.most_children
        children = first + torch.arange(widest, device=rows.device)
        children = children.where(children < last, ROOT)
        runs = F.embedding(children, grammar.runs) + rows[:, None, None] * self._choices_before.shape[1]
        before, after = self._choices_before.take(runs).unbind(-1)
        allowed = between.new_zeros(len(rows), len(grammar.tokens))
        allowed.scatter_(1, grammar.columns[children], leads_on := after > before)
        # A report is never empty, and no row is left without a choice.
        allowed[:, END] = may_end & (previous != END) | ~leads_on.any(1)
        return allowed

    def _start_sentences(self, rows: Tensor, reached: Tensor, between: Tensor) -> Tensor:
        """Only the rows that are `between` sentences change. Returns which of those have no finding left to state."""
        grammar = self._grammar
        ended, sentences = grammar.ends[reached, None], grammar.runs[reached, 0]
        closed = ended & F.embedding(sentences, grammar.clashes) | between & (grammar.lengths >= self._room)
        open_, unstated = self._open[rows] & ~closed, self._unstated[rows] * (1 - ended * grammar.asserts[sentences])
        stating = open_ & (unstated @ grammar.asserts.T > 0)
        must_state = stating.any(1, keepdim=True)
        # Room is kept for the findings, or training would learn to fill the report until there is none.
        overdue = grammar.max_tokens - self._room >= grammar.findings_within
        reserved = must_state * self._room if overdue else (stating * grammar.lengths).sum(1, keepdim=True)
        choices = stating | open_ & (grammar.lengths < self._room - reserved)
        before = F.pad(choices.cumsum(1, dtype=torch.int16), (1, 0))
        self._open[rows], self._unstated[rows] = open_, unstated
        self._choices_before[rows] = before.where(between, self._choices_before[rows])
        return (between & ~must_state)[:, 0]

    def reorder(self, parents: Tensor) -> None:
        for state in (self._nodes, self._open, self._unstated, self._choices_before):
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
