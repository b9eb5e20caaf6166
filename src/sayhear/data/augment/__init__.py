"""Changes to the waveform in training. Each augmentor is a settings class that can apply itself."""

from sayhear.data.augment.base import AugmentContext
from sayhear.data.augment.chain import Augmentor, Chain

__all__ = ["AugmentContext", "Augmentor", "Chain"]
