"""Settings of the networks. A model spec holds all that is needed to build one, and is saved with it."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.data.settings import TextSettings
from thoraxrl.data.studies import CHEXPERT_FINDINGS
from thoraxrl.data.subwords import SubwordVocabulary
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.settings import Settings

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Device = Literal["auto", "cpu", "cuda"]


class ImageSettings(Settings):
    size: int = Field(224, ge=16, le=2048, description="Each image is resized to a square of this many pixels a side.")
    normalise: Literal["backbone", "image"] = Field(
        "backbone",
        description="Normalise pixels as in the backbone's pretraining, or each image to mean 0 and variance 1.",
    )


class BackboneSettings(Settings):
    name: str = Field(
        "swin_tiny_patch4_window7_224.ms_in1k",
        description="The image encoder: a timm model, `googlenet`, `hf-hub:NAME` or `local-dir:FOLDER` for timm's, "
        "`transformers:NAME`, or a module of your own.",
    )
    pretrained: bool = Field(True, description="Start from timm's pretrained weights. If false, from random ones.")
    weights: str | None = Field(None, description="A file of pretrained weights, used in place of a download.")
    frozen: bool = Field(
        False, description="Do not train the backbone. Without augmentation, its features are then cached."
    )
    trained_share: float = Field(
        1.0,
        gt=0,
        le=1,
        description="Train only this share of the backbone's weights, those nearest its output. No gradient goes back "
        "through the others, so an update is quicker.",
    )
    fine_tune_size: int | None = Field(
        None,
        ge=16,
        description="Train the backbone on images shrunk to this size, which is quicker, and keep a frozen copy that "
        "reads the full size. The linear probe reads that copy. Unused for a classifier with `frozen`.",
    )
    drop_stages: int = Field(
        0,
        ge=0,
        description="Remove this many of the backbone's last stages, whose features suit ImageNet more than "
        "radiographs.",
    )
    grid: int | None = Field(
        None, ge=1, description="Average-pool the feature map to at most this many patches a side."
    )
    in_one_row: bool | None = Field(
        None, description="Read a sequence of tokens as one row, for an encoder whose tokens are no grid of patches."
    )
    standardise: bool = Field(
        False, description="Centre and scale the features, with statistics measured on training studies at the start."
    )
    options: dict[str, Any] = Field({}, description="Further arguments for the encoder, as for `timm.create_model`.")

    @property
    def moves_under_a_probe(self) -> bool:
        """Whether training changes the features that a linear probe reads."""
        return not (self.frozen or self.fine_tune_size)


class TransformerSettings(Settings):
    width: int = Field(512, ge=1, description="The Transformer's hidden size.")
    heads: int = Field(8, ge=1, description="Attention heads.")
    feed_forward: int = Field(512, ge=1, description="Width of the feed-forward layers.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        return self


class WriterSettings(TransformerSettings):
    name: str = Field("memory", description="The writer's network: `memory`, `language_model` or a plug-in's name.")
    grid: int | None = Field(
        None,
        ge=1,
        description="The Transformer reads each view pooled to at most this many patches a side, which is quicker. The "
        "findings are still read from `backbone.grid`.",
    )
    encoder_layers: int = Field(3, ge=0, description="Transformer layers over the image patches.")
    decoder_layers: int = Field(3, ge=1, description="Transformer layers over the words.")
    memory_slots: int = Field(
        3, ge=0, description="Slots of the relational memory; 0 removes it and uses plain layer norms."
    )
    calls_findings: bool = Field(
        False, description="Decide which findings to state first, then write the report from those decisions."
    )
    grounded: bool = Field(
        False,
        description="With `calls_findings`, say only what was decided: each finding plainly, and what is normal. It "
        "adds six incidental findings to the decisions, and leaves out sides, degrees and comparisons.",
    )
    whole_sentences: bool = Field(
        False,
        description="Constrain decoding to sentences of the training reports that agree with the predicted findings "
        "and with each other.",
    )
    findings_within: int | None = Field(
        None,
        ge=0,
        description="With `grounded` and `whole_sentences`, once a report has this many tokens, the findings that it "
        "has not stated come next. Otherwise a rarely practised one may be put off until the report is full.",
    )
    options: dict[str, Any] = Field({}, description="Constructor arguments for `language_model` or a plug-in writer.")


class DecodingSettings(Settings):
    beams: int = Field(3, ge=1, le=64, description="Beam width for validation and prediction; 1 is greedy.")
    length_penalty: float = Field(
        0.0,
        ge=0,
        description="Beams are ranked by log-probability divided by length to this power. Raise it for longer reports.",
    )
    finding_threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        description="With `writer.calls_findings`, state each finding above this probability, whatever the reward. If "
        "unset, the reward decides where each is stated.",
    )


class ClassifierSettings(TransformerSettings):
    width: int = Field(256, ge=1, description="The agents' hidden size.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    layers: int = Field(2, ge=1, description="Decoder layers of the diagnostic agent.")
    diagnostic: bool = Field(
        True, description="Use the diagnostic agent. If false, the mean of the prior agents decides."
    )
    probe_share: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Weight of a linear probe in each label's score; the agents have the rest. 0 turns it off.",
    )
    q_logits: bool = Field(
        False,
        description="Learn each Q-value as a logit within the range of the rewards, by cross-entropy instead of "
        "squared error. Rare labels are then learnt as finely as common ones, and the probe joins the Q head.",
    )
    priors: list[str] = Field(
        ["semantic", "visual"], description="The prior agents: `semantic`, `visual` or plug-ins' names."
    )
    options: dict[str, dict[str, Any]] = Field(
        {}, description="Constructor arguments for plug-in prior agents, by name."
    )

    @model_validator(mode="after")
    def _is_a_team(self) -> Self:
        if not (self.diagnostic or self.priors):
            raise ValueError("a classifier needs the diagnostic agent or a prior")
        for name in self.options.keys() - self.priors:
            raise ValueError(f"there are options for '{name}', which is not among the priors")
        return self


class Extra(Settings):
    """A key of the observation beside the images. For numbers, the mean and spread of each, or of all together."""

    shape: list[int] | None = None
    mean: list[float] = Field([])
    spread: list[float] = Field([])

    @property
    def is_text(self) -> bool:
        return self.shape is None


class ModelSpec(Settings):
    OUTPUTS: ClassVar[str]
    """The field that names the network's outputs."""
    FITTED: ClassVar[tuple[str, ...]] = ()
    """What is fitted to the validation split, and stored beside it."""

    images: ImageSettings
    backbone: BackboneSettings
    backbone_config: dict[str, Any] | None = None
    """What a hub or a folder says of the backbone, so that it can be built without them."""
    extras: dict[str, Extra] = Field({})


class ClassifierSpec(ModelSpec):
    OUTPUTS, FITTED = "labels", ("head", "slope", "offsets", "thresholds")

    classifier: ClassifierSettings
    labels: list[str]
    decisions: list[str] = Field([])
    """Those of the `labels` that are choices within a study, and no finding."""

    @property
    def is_finding(self) -> list[bool]:
        return [name not in self.decisions for name in self.labels]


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


class PretrainedText(Settings):
    """All that a language model needs beside its weights."""

    config: dict[str, Any]
    tokenizer: str
    end_token: int


class WriterSpec(ModelSpec):
    OUTPUTS = "vocabulary"

    writer: WriterSettings
    decoding: DecodingSettings
    text: TextSettings
    vocabulary: list[str]
    guide: GuideSpec | None = None
    sentences: list[AllowedSentence] = Field([])
    findings: list[str] = Field(list(CHEXPERT_FINDINGS))
    """Those that it decides on, if it calls findings."""
    stated_as: dict[str, str] = Field({})
    """The sentence for each finding. Only a grounded writer has them."""
    pretrained: PretrainedText | None = None

    def make_vocabulary(self) -> Vocabulary:
        if self.pretrained is None:
            return Vocabulary(self.vocabulary)
        return SubwordVocabulary(self.vocabulary, self.pretrained.tokenizer, self.text.protocol)
