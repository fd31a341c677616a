"""A third prior agent. A healthy chest is nearly symmetric, so it looks at what differs between the sides."""

from torch import nn

from thoraxrl.agents.priors import Advice, PriorAgent
from thoraxrl.agents.views import Views


class SymmetryAgent(PriorAgent):
    def __init__(self, width: int, labels: int, hidden: int = 64) -> None:
        super().__init__(width, labels)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, state: Views) -> Advice:
        asymmetry = self.mlp((state.data - state.data.flip(2)).abs())  # [views, rows, columns, width]
        return Advice(evidence=state.holding(asymmetry).mean(), features=asymmetry)
