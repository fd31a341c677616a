"""A writer's work without data, for `thoraxrl cost`: 1,000 words, and reports of full length."""

import numpy as np
from torch import Tensor

from thoraxrl import plugins
from thoraxrl.agents.settings import WriterSpec
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.base import Writer, build_writer
from thoraxrl.agents.writer.decoding import decode
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS
from thoraxrl.recipes.report import ReportRecipe
from thoraxrl.tasks.report.task import guide_spec

WORDS = 1000


class ReportWorkload:
    def __init__(self, recipe: ReportRecipe) -> None:
        kind = plugins.find("writers", recipe.writer.name, Writer)
        values = recipe.model_dump(include={*WriterSpec.model_fields}) | {
            "vocabulary": [*SPECIAL_WORDS, *map(str, range(WORDS - len(SPECIAL_WORDS)))],
            "text": recipe.text.model_copy(update={"max_tokens": recipe.text.token_limit}),
            "guide": guide_spec(recipe),
            "pretrained": kind.pretrained_text(recipe.writer.options),
        }
        self.network = build_writer(WriterSpec.parse(values), load_pretrained=False)
        self.network.never_written[END] = True  # Untrained, it might stop at once.

    def infer(self, views: Views) -> None:
        decode(self.network, self.network.encode_images(views), len(views.counts), self.network.spec.decoding)

    def training_outputs(self, views: Views) -> Tensor:
        shape = len(views.counts), 1, self.network.spec.text.token_limit
        tokens, lengths = np.random.default_rng(0).integers(WORDS, size=shape), np.full(shape[:2], shape[2])
        return self.network.logits(self.network.encode_images(views), Reports(tokens, lengths, views.data.device))
