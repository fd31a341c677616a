"""Settings of the networks. A model spec holds all that is needed to build one, and is saved with it."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.data.settings import TextSettings
from thoraxrl.settings import Settings

Precision = Literal["auto", "float32", "bfloat16"]
Device = Literal["auto", "cpu", "cuda"]


class ImageSettings(Settings):
    size: int = Field(224, ge=16, le=2048, description="Each view is resized to this many pixels a side.")
    normalise: Literal["backbone", "image"] = Field(
        "backbone", description="Scale as the backbone was pretrained, or each image to mean 0 and variance 1."
    )


class BackboneSettings(Settings):
    name: str = Field("swin_tiny_patch4_window7_224.ms_in1k", description="Any timm model, or `googlenet`.")
    pretrained: bool = Field(True, description="Start from timm's weights, or else from random ones.")
    weights: str | None = Field(None, description="A file of pretrained weights, used in place of a download.")
    frozen: bool = Field(False, description="Do not train it. Without augmentation, its features are cached.")
    drop_stages: int = Field(
        0, ge=0, description="Leave out so many of its last stages, which know ImageNet better than radiographs."
    )
    grid: int | None = Field(None, ge=1, description="Average its features down to at most so many patches a side.")
    standardise: bool = Field(
        False, description="Centre and scale its features, as measured on training studies before the first update."
    )
    options: dict[str, Any] = Field({}, description="Further arguments for `timm.create_model`.")


class TransformerSettings(Settings):
    width: int = Field(512, ge=1, description="Size of each token's vector.")
    heads: int = Field(8, ge=1, description="Attention heads.")
    feed_forward: int = Field(512, ge=1, description="Width of the feed-forward layers.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        return self


class WriterSettings(TransformerSettings):
    name: str = Field("memory", description="Ours, an entry point or `module:Name`.")
    encoder_layers: int = Field(3, ge=0, description="Transformer layers over the patches.")
    decoder_layers: int = Field(3, ge=1, description="Transformer layers over the words.")
    memory_slots: int = Field(3, ge=0, description="Rows of the relational memory; 0 gives plain layer norms.")
    calls_findings: bool = Field(
        False, description="First call the findings with a linear probe, then write from them."
    )
    whole_sentences: bool = Field(
        False, description="Write only sentences of the training reports, which agree with the calls and each other."
    )
    options: dict[str, Any] = Field({}, description="Arguments for a plugged-in writer.")


class DecodingSettings(Settings):
    beams: int = Field(3, ge=1, le=64, description="Beam width for validation and prediction; 1 is greedy.")
    length_penalty: float = Field(
        0.0, ge=0, description="Beams are ranked by log-probability over length to this power."
    )
    finding_threshold: float = Field(
        0.2, ge=0, le=1, description="With `writer.calls_findings`, findings likelier than this are reported."
    )


class ClassifierSettings(TransformerSettings):
    width: int = Field(256, ge=1, description="Size of each token's vector.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    layers: int = Field(2, ge=1, description="Decoder layers of the diagnostic agent.")
    diagnostic: bool = Field(True, description="Without the diagnostic agent, the mean of the priors decides.")
    probe_share: float = Field(
        0.0, ge=0, le=1, description="A linear probe's share of the logit; the agents have the rest."
    )
    priors: list[str] = Field(
        ["semantic", "visual"], description="The prior agents: ours, entry points or `module:Name`."
    )
    options: dict[str, dict[str, Any]] = Field({}, description="Arguments for plugged-in priors, by name.")

    @model_validator(mode="after")
    def _is_a_team(self) -> Self:
        if not (self.diagnostic or self.priors):
            raise ValueError("a classifier needs the diagnostic agent or a prior")
        for name in self.options.keys() - self.priors:
            raise ValueError(f"there are options for '{name}', which is not among the priors")
        return self


class ModelSpec(Settings):
    OUTPUTS: ClassVar[str]
    """The field that names the network's outputs."""
    FITTED: ClassVar[tuple[str, ...]] = ()
    """What is fitted to the validation split, and stored beside it."""

    images: ImageSettings
    backbone: BackboneSettings


class ClassifierSpec(ModelSpec):
    OUTPUTS, FITTED = "labels", ("head", "slope", "offsets", "thresholds")

    classifier: ClassifierSettings
    labels: list[str]


class GuideSpec(ClassifierSpec):
    head: Literal["logits", "q_gaps"]
    slope: float
    offsets: list[float]


class AllowedSentence(Settings):
    text: str
    asserts: list[str]
    denies: list[str]
    topics: list[str]
    """A report has one sentence at most on each."""


class WriterSpec(ModelSpec):
    OUTPUTS = "vocabulary"

    writer: WriterSettings
    decoding: DecodingSettings
    text: TextSettings
    vocabulary: list[str]
    guide: GuideSpec | None = None
    sentences: list[AllowedSentence] = Field([])
