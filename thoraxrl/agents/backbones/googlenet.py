"""GoogLeNet, which timm lacks, from torchvision and with the little of timm's interface that a backbone needs."""

from timm.models import load_state_dict
from torch import Tensor, nn
from torchvision.models import GoogLeNet_Weights, googlenet


class GoogLeNet(nn.Module):
    # The original weights expect pixels from -1 to 1.
    pretrained_cfg = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}  # noqa: RUF012

    def __init__(self, pretrained: bool, file: str | None, drop_stages: int) -> None:
        super().__init__()
        model = googlenet(aux_logits=False, init_weights=False)
        if pretrained:
            weights = load_state_dict(file) if file else GoogLeNet_Weights.DEFAULT.get_state_dict(check_hash=True)
            model.load_state_dict({name: weight for name, weight in weights.items() if not name.startswith("aux")})
        else:
            for module in model.modules():
                if isinstance(module, nn.Conv2d):  # With batch norm frozen, torchvision's own would fade to nothing.
                    nn.init.kaiming_normal_(module.weight)
        *layers, _pool, _dropout, _classifier = model.children()
        stage_ends = [place for place, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)] + [len(layers)]
        self.features = nn.Sequential(*layers[: stage_ends[-1 - drop_stages]])

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [self.features(pixels)]

    def forward_features(self, pixels: Tensor) -> Tensor:
        return self.features(pixels)
