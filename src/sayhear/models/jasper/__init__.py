"""The Jasper family."""

from sayhear.models.jasper.encoder import JasperConfig

__all__ = ["JasperConfig"]
