"""The writer's equations, written plainly: nothing is cached or shared, so each token recomputes its whole prefix.

The tests hold the product equal to this, and the benchmarks time the product against it.
"""

import torch
import torch.nn.functional as F

from thoraxrl.agents.views import Views
from thoraxrl.data.vocabulary import END, UNKNOWN


def attention(queries, keys, values, heads, causal=False):
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (queries, keys, values))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], device=q.device).triu(1).bool(), -torch.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


class PlainWriter:
    """Reads a MemoryWriter's weights. Make a new one after they change."""

    def __init__(self, writer):
        self.writer, self.heads, width = writer, writer.settings.heads, writer.settings.width
        conditioner, self.mlps = writer.conditioner, None
        self.learnt = conditioner.bias.unbind()
        if writer.memory is not None:
            first, last = conditioner.hidden, conditioner.output
            self.mlps = list(zip(first.weight.split(width), first.bias.split(width), last.unbind(), strict=True))

    def encode(self, pixels):
        """`pixels` is [studies, views, size, size]."""
        writer = self.writer
        grids = writer.backbone(Views(pixels.flatten(0, 1), [pixels.shape[1]] * len(pixels))).data
        x = (writer.projection(grids) + writer.patch_positions).view(len(pixels), -1, writer.settings.width)
        x = writer.dropout(x)
        for layer in writer.encoder:
            q, k, v = layer.query_key_value(layer.attention_norm(x)).chunk(3, -1)
            x = x + layer.dropout(layer.attention_output(attention(q, k, v, self.heads)))
            x = x + layer.dropout(layer.feed_forward(layer.feed_forward_norm(x)))
        return writer.encoder_norm(x)

    def next_memory(self, memory, word):
        module = self.writer.memory
        q, k, v = module.query_key_value(torch.cat([memory, word], 1)).chunk(3, -1)
        z = attention(q[:, :-1], k, v, self.heads)  # (10)
        candidate = module.mlp(z + memory) + z + memory  # (9)
        (w_f, w_i), (u_f, u_i) = module.word_gates(word).chunk(2, -1), module.memory_gates(memory.tanh()).chunk(2, -1)
        return torch.sigmoid(w_f + u_f) * memory + torch.sigmoid(w_i + u_i) * candidate.tanh()  # (6) to (8)

    def conditioned(self, number, memories):
        """Equations 12 and 13: a learnt vector plus its own MLP of the memory."""
        if self.mlps is None:
            return self.learnt[number]
        weight, bias, output = self.mlps[number]
        return self.learnt[number] + F.linear(memories, weight, bias).relu() @ output

    def norm(self, psi, number, memories):  # (11)
        standard = (psi - psi.mean(-1, keepdim=True)) / (psi.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        return self.conditioned(2 * number, memories) * standard + self.conditioned(2 * number + 1, memories)

    def logits(self, patches, reports):
        """[studies, words + 1, vocabulary]: before each word of `reports`, and after the last."""
        writer, memories = self.writer, None
        x = writer.embedding(F.pad(reports, (1, 0), value=END)) + writer.word_positions[: reports.shape[1] + 1]
        if writer.memory is not None:
            states = [torch.eye(writer.settings.memory_slots, x.shape[-1], device=x.device).expand(len(x), -1, -1)]
            for word in x.split(1, dim=1):
                states.append(self.next_memory(states[-1], word))
            memories = torch.stack(states[1:], 1).flatten(2)
        x = writer.dropout(x)
        for depth, layer in enumerate(writer.decoder):
            q, k, v = layer.query_key_value(self.norm(x, 3 * depth, memories)).chunk(3, -1)
            x = x + layer.dropout(layer.attention_output(attention(q, k, v, self.heads, causal=True)))
            cross = layer.cross_attention
            q, (k, v) = cross.query(self.norm(x, 3 * depth + 1, memories)), cross.key_value(patches).chunk(2, -1)
            x = x + layer.dropout(cross.output(attention(q, k, v, self.heads)))
            x = x + layer.dropout(layer.feed_forward(self.norm(x, 3 * depth + 2, memories)))
        return writer.output(writer.decoder_norm(x))

    def next_log_probabilities(self, patches, reports):
        scores = self.logits(patches, reports)[:, -1].float()
        return scores.index_fill(1, torch.tensor([UNKNOWN], device=scores.device), -torch.inf).log_softmax(-1)

    def decode(self, patches, noise):
        """Reports and their log-probabilities. Negative noise is greedy; other noise inverts the distribution."""
        reports, total = torch.zeros(len(patches), 0, dtype=torch.long, device=patches.device), 0
        for numbers in torch.as_tensor(noise, device=patches.device).T:
            running = (reports != END).all(1)
            if not running.any():
                break
            scores = self.next_log_probabilities(patches, reports)
            drawn = (scores.exp().cumsum(1) >= 1 - numbers[:, None]).int().argmax(1)
            words = torch.where(numbers < 0, scores.argmax(1), drawn).where(running, END)[:, None]
            reports, total = torch.cat([reports, words], 1), total + running * scores.gather(1, words)[:, 0]
        return [until_end(report) for report in reports.tolist()], total

    def beam_search(self, patches, beams, length_penalty, steps):
        kept = [[([], 0.0)] for _ in patches]
        for _ in range(steps):
            growing = [(n, *each) for n, study in enumerate(kept) for each in study if each[0][-1:] != [END]]
            if not growing:
                break
            studies, reports, _ = zip(*growing, strict=True)
            reports = torch.tensor(reports, dtype=torch.long, device=patches.device)
            scores = self.next_log_probabilities(patches[list(studies)], reports)
            gains, words = (part.tolist() for part in scores.topk(min(beams, scores.shape[1])))
            kept = [[each for each in study if each[0][-1:] == [END]] for study in kept]
            for (study, report, score), *options in zip(growing, gains, words, strict=True):
                kept[study] += [([*report, word], score + gain) for gain, word in zip(*options, strict=True)]
            kept = [sorted(study, key=lambda e: -e[1] / len(e[0]) ** length_penalty)[:beams] for study in kept]
        return [study[0][0] for study in kept]


def until_end(report):
    return report[: report.index(END) + 1] if END in report else report
