"""Networks as Kaldi's nnet3 describes them: named components, wired together across time by descriptors."""

from sayhear.models.nnet3.components import ComponentConfig
from sayhear.models.nnet3.network import Network, NetworkConfig, NodeConfig

__all__ = ["ComponentConfig", "Network", "NetworkConfig", "NodeConfig"]
