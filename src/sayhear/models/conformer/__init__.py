"""Conformer and FastConformer. The same layers take a whole clip, or a live stream one step at a time."""

from sayhear.models.conformer.config import ConformerConfig, Context
from sayhear.models.conformer.encoder import ConformerEncoder

__all__ = ["ConformerConfig", "ConformerEncoder", "Context"]
