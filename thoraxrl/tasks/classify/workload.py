"""A classifier's work without data, for `thoraxrl cost`: 14 labels."""

from torch import Tensor

from thoraxrl.agents.classifier.network import Classifier
from thoraxrl.agents.settings import ClassifierSpec
from thoraxrl.agents.views import Views
from thoraxrl.recipes.classify import ClassifyRecipe

LABELS = [f"label {number}" for number in range(14)]


class ClassifyWorkload:
    def __init__(self, recipe: ClassifyRecipe) -> None:
        spec = ClassifierSpec.parse(recipe.model_dump(include={*ClassifierSpec.model_fields}) | {"labels": LABELS})
        self.network = Classifier(spec, load_pretrained=False)
        if self.network.probe:
            self.network.probe.studies_seen.add_(1)  # An unfitted one is skipped.

    def infer(self, views: Views) -> None:
        self.network(views).logits.cpu()

    def training_outputs(self, views: Views) -> Tensor:
        return self.network(views).logits
