"""The report writer's RLModule."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from thoraxrl.agents.views import Views
from thoraxrl.agents.writer import Writer
from thoraxrl.agents.writer.decoding import next_token_logits
from thoraxrl.errors import UserError
from thoraxrl.policies.module import NetworkModule
from thoraxrl.policies.report.finding_values import ValueRegression


class WriterModule(NetworkModule):
    TASK = "report"

    network: Writer

    def setup(self) -> None:
        super().setup()
        self.value_regression = ValueRegression(len(self.network.spec.findings)) if self.network.probe else None

    def action_logits(self, views: Views, observations: Mapping[str, Tensor]) -> Tensor:
        if "tokens" not in observations:
            raise UserError("batch['obs'] needs 'tokens': the report so far, padded with 0.")
        return next_token_logits(self.network, views, observations["tokens"].long())

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        """The hidden states of `reports`, by teacher forcing.

        The studies come `encoded`, so one pass of the backbone serves the samples, the baseline and the gradient.
        """
        with self.compute.autocast():
            return {"hidden_states": self.network.hidden_states(batch["encoded"], batch["reports"])}

    def logits(self, hidden_states: Tensor) -> Tensor:
        with self.compute.autocast():
            return self.network.head()(hidden_states).float()
