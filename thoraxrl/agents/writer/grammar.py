"""Which word may come next, so that a report is made of whole sentences that agree with the calls and each other.

Left free, policy gradient splices phrases into sentences that score well and are not English. The grammar runs on the
host, where a report costs only as much as it has choices.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from thoraxrl.agents.settings import WriterSpec
from thoraxrl.agents.writer.prefixes import Runs
from thoraxrl.data.vocabulary import END
from thoraxrl.metrics.coherence import phrases_of

ROOT, BEYOND = 0, -1


class Grammar:
    """A tree of the sentences' prefixes. They are sorted, so each node leads to one run of them.

    Nodes are numbered depth by depth, so a node's children are one run too. A set of findings is a number with a bit
    for each.
    """

    def __init__(self, spec: WriterSpec) -> None:
        vocabulary, self.max_tokens = spec.make_vocabulary(), spec.text.token_limit
        self.grounded = bool(spec.stated_as)
        # Where each finding has several wordings, no room can be kept for them, so they come first.
        within = spec.writer.findings_within if self.grounded else 0
        self.findings_within = self.max_tokens if within is None else within
        sentences = sorted(spec.sentences, key=lambda each: vocabulary.encode(each.text.split()))
        words = [tuple(each.text.split()) for each in sentences]
        self._grow_tree([tuple(vocabulary.encode(each)) for each in words], len(vocabulary))

        self.asserts, self.denies = (
            _as_bits(np.array([[name in getattr(each, side) for name in spec.findings] for each in sentences]))
            for side in ("asserts", "denies")
        )
        repeats = _sharing([*each.topics, *phrases_of(own)] for each, own in zip(sentences, words, strict=True))
        contradicts = self.asserts[:, None] & self.denies != 0
        self.clashes = repeats | contradicts | contradicts.T  # [sentences, sentences]
        # For each sentence, the findings that have a statement that it clashes with.
        self.shuts_out = np.bitwise_or.reduce(self.clashes * self.asserts, axis=1)

    def _grow_tree(self, sentences: list[tuple[int, ...]], kinds: int) -> None:
        runs: dict[tuple[int, ...], list[int]] = {(): [0, len(sentences)]}
        for number, sentence in enumerate(sentences):
            for length in range(1, len(sentence) + 1):
                runs.setdefault(sentence[:length], [number, number])[1] = number + 1
        prefixes, whole = sorted(runs, key=lambda prefix: (len(prefix), prefix)), set(sentences)
        node_of = {prefix: node for node, prefix in enumerate(prefixes)}
        parents = np.array([-1, *(node_of[prefix[:-1]] for prefix in prefixes[1:])])
        last_tokens = np.array([END, *(prefix[-1] for prefix in prefixes[1:])])

        # The tokens that are used at all, with the end token first, and where each node's last one is among them.
        self.tokens, self.columns = np.unique(last_tokens, return_inverse=True)
        self._kinds, self._edges = kinds, parents * kinds + last_tokens  # They rise from node to node.
        self.children_from = np.searchsorted(parents, np.arange(len(prefixes) + 1))
        self.run_starts, self.run_ends = np.array([runs[prefix] for prefix in prefixes]).T.copy()
        self.ends = np.array([prefix in whole for prefix in prefixes])
        self.lengths = np.array(list(map(len, sentences)), np.int16)
        self.depths = np.array(list(map(len, prefixes)))
        self.paths = np.full((len(sentences), self.depths[-1] + 1), BEYOND)  # each sentence's nodes, from the root
        for node in range(len(prefixes)):
            self.paths[self.run_starts[node] : self.run_ends[node], self.depths[node]] = node
        self.paths[:, 1:][self.ends[self.paths[:, :-1]].cumsum(1) > 0] = BEYOND

    def child(self, nodes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """The root, where no sentence goes on in that way."""
        edges = nodes * self._kinds + tokens
        found = np.minimum(np.searchsorted(self._edges, edges), len(self._edges) - 1)
        return np.where(self._edges[found] == edges, found, ROOT)

    def free_of(self, forbidden: np.ndarray) -> np.ndarray:
        """[sentences]: those that have no token which is `forbidden` [vocabulary]."""
        free = np.ones(len(self.lengths), bool)
        for node in np.flatnonzero(forbidden[self.tokens][self.columns[1:]]) + 1:
            free[self.run_starts[node] : self.run_ends[node]] = False
        return free


class GrammarState:
    """Reports being written: where each is in its sentence, what it may still say, and what it still must."""

    def __init__(self, grammar: Grammar, rows: int, calls: np.ndarray | None, forbidden: np.ndarray) -> None:
        self._grammar, self._fed = grammar, np.zeros(rows, np.int64)  # The end token starts a report, and counts.
        self._nodes = np.full(rows, ROOT)
        self._open = np.tile(grammar.free_of(forbidden), (rows, 1))
        self._unstated = np.zeros((rows, 1), grammar.asserts.dtype)
        if calls is not None:
            called = self._unstated = _as_bits(calls).repeat(rows // len(calls))[:, None]
            self._open &= (~called & grammar.asserts) | (called & grammar.denies) == 0
            if grammar.grounded:  # No sentence may shut out a statement that is still to come.
                self._open &= (called & grammar.asserts != 0) | (called & grammar.shuts_out == 0)
        # Of the sentences that the one in hand may turn out to be, how many come before each.
        self._choices_before = np.zeros((rows, len(grammar.lengths) + 1), np.int16)

    def step(self, previous: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[rows, grammar.tokens]: what may follow the `previous` token of each of `rows`."""
        return self._arrive(rows, self._grammar.child(self._nodes[rows], previous), 1)

    def run_on(self, previous: np.ndarray, rows: np.ndarray, most: int) -> tuple[Runs, np.ndarray]:
        """Each `previous` token with those that must follow it in its sentence, `most` in all, and what may come then.

        The sentences are sorted, so all that a row can still write agree for as long as its first and last do.
        """
        grammar, each = self._grammar, np.arange(len(rows))
        reached, before = grammar.child(self._nodes[rows], previous), self._choices_before[rows]
        first = (before > before[each, grammar.run_starts[reached], None]).argmax(1) - 1
        last = (before >= before[each, grammar.run_ends[reached], None]).argmax(1) - 1
        path, depths = grammar.paths[first], grammar.depths[reached, None]
        ahead = np.arange(path.shape[1]) - depths
        forced = (path == grammar.paths[last]) & (path != BEYOND) & (ahead >= 0) & (ahead < np.where(depths, most, 1))
        nodes, counts = path[forced], forced.sum(1)
        runs = Runs(rows, self._fed[rows], counts, grammar.tokens[grammar.columns[nodes]])
        return runs, self._arrive(rows, nodes[counts.cumsum() - 1], counts)

    def _arrive(self, rows: np.ndarray, reached: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
        grammar = self._grammar
        self._nodes[rows] = nodes = np.where(grammar.ends[reached], ROOT, reached)
        self._fed[rows] += counts
        between, may_end = nodes == ROOT, np.zeros(len(rows), bool)
        if between.any():
            may_end[between] = self._start_sentences(rows[between], reached[between])

        first = grammar.children_from[nodes]
        counts = grammar.children_from[nodes + 1] - first
        places = np.arange(len(rows)).repeat(counts)
        children = np.arange(len(places)) + (first + counts - counts.cumsum())[places]
        before, offsets = self._choices_before.ravel(), rows[places] * self._choices_before.shape[1]
        leads_on = before[offsets + grammar.run_ends[children]] > before[offsets + grammar.run_starts[children]]
        allowed = np.zeros((len(rows), len(grammar.tokens)), bool)
        allowed[places, grammar.columns[children]] = leads_on
        # A report is never empty, and no row is left without a choice.
        allowed[:, END] = may_end & (self._fed[rows] > 1) | ~allowed.any(1)
        return allowed

    def _start_sentences(self, rows: np.ndarray, reached: np.ndarray) -> np.ndarray:
        """Returns which of the `rows` have no finding left to state."""
        grammar = self._grammar
        ended, sentences = grammar.ends[reached, None], grammar.run_starts[reached]
        written = self._fed[rows, None].astype(np.int16) - 1
        room = grammar.max_tokens - written
        self._open[rows] = open_ = self._open[rows] & ~(ended & grammar.clashes[sentences]) & (grammar.lengths < room)
        self._unstated[rows] = unstated = self._unstated[rows] & ~(ended * grammar.asserts[sentences, None])
        stating = open_ & (unstated & grammar.asserts != 0)
        must_state = stating.any(1, keepdims=True)
        # Room is kept for the findings, or training would learn to fill the report until there is none.
        needed = (stating * grammar.lengths).sum(1, keepdims=True, dtype=np.int16)
        reserved = np.where(written >= grammar.findings_within, must_state * room, needed)
        choices = stating | open_ & (grammar.lengths < room - reserved)
        self._choices_before[rows, 1:] = choices.cumsum(1, dtype=np.int16)
        return ~must_state[:, 0]

    def reorder(self, parents: np.ndarray) -> None:
        for state in (self._nodes, self._fed, self._open, self._unstated, self._choices_before):
            state[:] = state[parents]


def _as_bits(findings: np.ndarray) -> np.ndarray:
    """From [sets, findings]."""
    bits = np.array([1 << place for place in range(findings.shape[1])], np.min_scalar_type(2 ** findings.shape[1] - 1))
    return (findings * bits).sum(1, dtype=bits.dtype)


def _sharing(keys_of_each: Iterable[Sequence[Hashable]]) -> np.ndarray:
    """[items, items]: which have a key in common."""
    holders: dict[Hashable, list[int]] = {}
    items = list(keys_of_each)
    for item, keys in enumerate(items):
        for key in keys:
            holders.setdefault(key, []).append(item)
    sharing = np.eye(len(items), dtype=bool)
    for group in (each for each in holders.values() if each[1:]):
        sharing[np.ix_(group, group)] = True
    return sharing
