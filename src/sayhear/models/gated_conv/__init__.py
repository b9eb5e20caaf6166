"""A small encoder for a CPU."""

from sayhear.models.gated_conv.encoder import GatedConvConfig

__all__ = ["GatedConvConfig"]
