"""A pretrained causal language model as the report writer. The image and the study's context are its prefix."""

import copy
import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from thoraxrl import plugins
from thoraxrl.agents import hugging_face
from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.backbones.features import pooled
from thoraxrl.agents.extras import ExtrasEncoder
from thoraxrl.agents.layers import learnable_embedding
from thoraxrl.agents.settings import PretrainedText, WriterSpec
from thoraxrl.agents.views import Patches, Views
from thoraxrl.agents.writer.base import DecodingState, Writer, compacts
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.subwords import load_tokenizer
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS, UNKNOWN
from thoraxrl.errors import UserError

GRID = 3
REPORTS_IN_A_GROUP = 8
ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}


class LanguageModelWriter(Writer):
    """With `lora_rank` 0, all of the model is trained. Each text of the context is cut to `context_tokens`."""

    def __init__(
        self,
        spec: WriterSpec,
        backbone: Backbone,
        model: str,
        lora_rank: int = 16,
        lora_alpha: float | None = None,
        lora_modules: list[str] | str = "all-linear",
        context_tokens: int = 128,
    ) -> None:
        super().__init__(spec, backbone)
        assert spec.pretrained is not None
        self._name, self._context_tokens, self._text = model, context_tokens, spec.pretrained
        self._lora = {"r": lora_rank, "lora_alpha": lora_alpha or 2 * lora_rank, "target_modules": lora_modules}
        tokenizer = load_tokenizer(self._text.tokenizer)
        ids = [tokenizer.token_to_id(token) or 0 for token in spec.vocabulary[len(SPECIAL_WORDS) :]]
        self.token_ids = nn.Buffer(torch.tensor([self._text.end_token] * len(SPECIAL_WORDS) + ids), persistent=False)
        untrained = hugging_face.untrained("AutoModelForCausalLM", self._text.config)
        width, self._side = untrained.get_input_embeddings().weight.shape[1], spec.writer.grid or GRID
        self.projection = nn.Linear(backbone.channels, width)
        self.patch_positions = learnable_embedding(
            min(backbone.rows, self._side), min(backbone.columns, self._side), width
        )
        self.finding_projection = nn.Linear(spec.writer.width, width) if self.finding_classifier else None
        numbers = {name: each for name, each in spec.extras.items() if not each.is_text}
        self.extras = ExtrasEncoder(numbers, width) if numbers else None
        self.prefix_norm = nn.LayerNorm(width)
        self.special_words = nn.Parameter(torch.empty(len(SPECIAL_WORDS), width))  # The end token also starts a report.
        self._adopt(untrained)

    @classmethod
    def pretrained_text(cls, options: dict[str, Any]) -> PretrainedText:
        if not isinstance(name := options.get("model"), str):
            raise UserError("Name the language model with --set writer.options.model=NAME: a hub name or a folder.")
        tokenizer = hugging_face.pretrained("AutoTokenizer", name)
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise UserError(f"'{name}' has no tokenizer that the `tokenizers` library can run.")
        end = next(each for each in (tokenizer.eos_token_id, tokenizer.sep_token_id, 0) if each is not None)
        config = hugging_face.config_of(name)
        return PretrainedText(config=config, tokenizer=tokenizer.backend_tokenizer.to_str(), end_token=end)

    def load_pretrained(self) -> None:
        self._adopt(hugging_face.pretrained("AutoModelForCausalLM", self._name, dtype=torch.float32))

    def encode(self, features: Views) -> Patches:
        return self.encode_with(features, self.calls(features, self.spec.decoding))

    def encode_with(self, features: Views, findings: Tensor | None) -> Patches:
        """The prefixes, padded on the left."""
        patches = self.projection(pooled(features.data, self._side)) + self.patch_positions
        parts: list[Any] = [[own.flatten(0, 2) for own in self.prefix_norm(patches).split(features.counts)]]
        if self.extras is not None:
            parts.append(self.prefix_norm(self.extras(features)))
        if self.finding_classifier is not None and self.finding_projection is not None and findings is not None:
            parts.append(self.prefix_norm(self.finding_projection(self.finding_classifier.prompt(findings))))
        texts = [name for name, each in self.spec.extras.items() if each.is_text]
        parts = [*([self._embed_text(name, text) for text in features.extras[name]] for name in texts), *parts]
        prefixes = [torch.cat([part.float() for part in own]) for own in zip(*parts, strict=True)]
        self._require_room(max(map(len, prefixes)))
        real = [torch.ones(len(own), dtype=torch.long, device=own.device) for own in prefixes]
        return Patches(*(pad_sequence(each, batch_first=True, padding_side="left") for each in (prefixes, real)))

    def logits(self, encoded: Patches, reports: Reports) -> Tensor:
        """A study's tries share one pass over its prefix. Where it pays, reports go in groups of like length."""
        assert encoded.mask is not None
        inputs, lengths, device = reports.inputs, reports.lengths.flatten(), encoded.mask.device
        shares = reports.tries > 1 and self._has_cache
        prefixes = self.run(encoded.tokens, encoded.mask, use_cache=True).cache if shares else None
        order, groups = lengths.argsort(stable=True), []
        for rows in order.split(REPORTS_IN_A_GROUP if compacts(device) else len(order)):
            studies, steps = rows // reports.tries, int(lengths[rows[-1]]) if compacts(device) else reports.steps
            words, mask = self.embed(inputs[rows, :steps]), F.pad(encoded.mask[studies], (0, steps), value=1)
            if shares:
                outputs = self.run(words, mask, use_cache=True, cache=_rows_of(prefixes, studies))
            else:
                outputs = self.run(torch.cat([encoded.tokens[studies], words], dim=1), mask, use_cache=False)
            groups.append(F.pad(outputs.logits[:, -steps:], (0, 0, 0, reports.steps - steps)))
        return reports.slots.unpad(torch.cat(groups)[order.argsort()])

    def start(self, encoded: Patches, studies: int, tries: int) -> DecodingState:
        return _CachedDecoding(self, encoded, tries) if self._has_cache else super().start(encoded, studies, tries)

    def embed(self, tokens: Tensor) -> Tensor:
        own = self.model.get_input_embeddings()(self.token_ids[tokens])
        return own.where(tokens[..., None] > UNKNOWN, F.embedding(tokens.clamp(max=UNKNOWN), self.special_words))

    def run(self, embeddings: Tensor, mask: Tensor, **options: Any) -> Any:
        """`mask` also covers what is in the cache."""
        if self._takes_positions:
            options["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, -embeddings.shape[1] :]
        return self.model(inputs_embeds=embeddings, attention_mask=mask, **options)

    @torch.no_grad()
    def _adopt(self, model: Any) -> None:
        """Its output layer is cut down to the writer's vocabulary, and is trained."""
        whole, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
        head = nn.Linear(whole.in_features, len(self.token_ids), bias=whole.bias is not None)
        for name, weight in head.named_parameters():
            weight.copy_(getattr(whole, name)[self.token_ids])
        head.weight[UNKNOWN] = head.weight.mean(0)
        model.config.tie_word_embeddings = False
        model.set_output_embeddings(head)
        own = embeddings(self.token_ids)
        self.special_words.copy_(torch.stack([own[END], own.mean(0)]))
        self.prefix_norm.weight.fill_(own.std())  # The prefix starts on the scale of the model's own tokens.
        if self._lora["r"]:
            peft = hugging_face.library("peft")
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # It says that GPT-2 is transposed.
                try:
                    peft.inject_adapter_in_model(peft.LoraConfig(**self._lora), model)
                except ValueError as error:
                    raise UserError(
                        f"LoRA cannot adapt '{self._name}': {error} Set writer.options.lora_modules."
                    ) from None
            head.requires_grad_(True)
        hugging_face.speed_up(model)
        self.model, takes = model, plugins.parameters_of(model.forward)
        self._takes_positions = "position_ids" in takes
        # A recurrent layer's cache takes another mask, so such a model reads each report again for every token.
        self._has_cache = "cache" in takes and {*(getattr(model.config, "layer_types", None) or ())} <= ATTENTION

    def _embed_text(self, name: str, text: str) -> Tensor:
        tokenizer, title = load_tokenizer(self._text.tokenizer), name.replace("_", " ").capitalize()
        ids = tokenizer.encode(f"{title}: {' '.join(text.split()) or 'none'}\n", add_special_tokens=False).ids
        kept = torch.tensor(ids[: self._context_tokens], dtype=torch.long, device=self.token_ids.device)
        return self.model.get_input_embeddings()(kept)

    def _require_room(self, prefix: int) -> None:
        room, limit = getattr(self.model.config, "max_position_embeddings", None), self.spec.text.token_limit
        if room and 0 < room < prefix + limit:
            raise UserError(
                f"'{self._name}' reads {room} tokens, and a study needs {prefix} for its prefix and {limit} for its "
                "report. Lower text.max_tokens, writer.grid or writer.options.context_tokens."
            )


def _rows_of(cache: Any, rows: Tensor) -> Any:
    """A new cache, through which gradients reach the given one."""
    own = copy.copy(cache)
    own.layers = list(map(copy.copy, cache.layers))
    own.reorder_cache(rows)
    return own


class _CachedDecoding:
    """The cache has a slot for each report that is still being written. Where it pays, equal reports share one."""

    def __init__(self, writer: LanguageModelWriter, prefixes: Patches, tries: int) -> None:
        assert prefixes.mask is not None
        self._writer, self._mask = writer, prefixes.mask
        self._cache = writer.run(prefixes.tokens, prefixes.mask, use_cache=True).cache
        self._slot_of_row = torch.arange(len(self._mask), device=self._mask.device).repeat_interleave(tries)

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        parents, slots, moves = self._slot_of_row[rows], torch.arange(len(rows), device=rows.device), True
        if compacts(rows.device):
            kinds = len(self._writer.token_ids)
            edges, slots = torch.unique(parents * kinds + previous, return_inverse=True)
            parents, previous = edges // kinds, edges % kinds
            moves = not parents.equal(torch.arange(len(self._mask)))
        if moves:
            self._cache.reorder_cache(parents)
        self._slot_of_row[rows], self._mask = slots, F.pad(self._mask[parents], (0, 1), value=1)
        words = self._writer.embed(previous[:, None])
        return self._writer.run(words, self._mask, use_cache=True, cache=self._cache).logits[slots, -1]

    def reorder(self, parents: Tensor) -> None:
        self._slot_of_row = self._slot_of_row[parents]
