"""What the components of an nnet3 network do in training, and a network that is made of them."""

from sayhear.models.nnet3.learning.learner import Learner, Part, Stage

__all__ = ["Learner", "Part", "Stage"]
