"""The report writers, and decoding."""

from thoraxrl.agents.writer.base import Writer

__all__ = ["Writer"]
