"""A reward or a metric that holds a model: the cosine between two reports' sentence embeddings."""

import torch
from transformers import AutoModel, AutoTokenizer


class Similarity:
    """Each process makes one, and gives it its `device`."""

    def __init__(self, device: str, model: str = "sentence-transformers/all-MiniLM-L6-v2", batch: int = 32) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModel.from_pretrained(model, use_kernels=False).to(device)  # no code from the hub
        self.batch = batch

    def __call__(self, completions: list[str], references: list[str]) -> list[float]:
        texts = sorted({*completions, *references}, key=lambda text: (len(text), text))  # Samples repeat a lot.
        parts = [self.embed(texts[start : start + self.batch]) for start in range(0, len(texts), self.batch)]
        vectors = dict(zip(texts, torch.cat(parts), strict=True))
        return [float(vectors[ours] @ vectors[theirs]) for ours, theirs in zip(completions, references, strict=True)]

    @torch.no_grad()
    def embed(self, texts: list[str]) -> torch.Tensor:
        inputs = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(self.model.device)
        sums = (self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(sums, dim=-1).cpu()
