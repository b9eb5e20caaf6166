"""What every process but the first does when they share each step: it carries out that one's orders."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

from sayhear.training.checkpoints import restore
from sayhear.training.distributed.messages import Message
from sayhear.training.distributed.peers import Group
from sayhear.training.interrupts import stop_requests
from sayhear.training.job import AnyJob, Scored
from sayhear.training.optim.optimizers import build_optimizer
from sayhear.training.precision import LossScale
from sayhear.training.sync import Turn, steps_from, take_step, try_largest
from sayhear.training.task import Position
from sayhear.training.validation import validate


def follow_orders(job: AnyJob, scored: Mapping[str, Scored[Any] | None], peers: Group) -> Message:
    """Until an order is none of these, which is returned. A signal is passed on, so that the first process saves."""
    model, optimizer = job.task.model.train(), build_optimizer(job.optimizer, job.task.model)
    with stop_requests() as peers.signals, ExitStack() as stack:
        while True:
            order = peers.listen()
            if "begin" in order:
                restore(order["tensors"], model, optimizer)
                try_largest(job, order["total"] - order["begin"] + 1)
                steps = stack.enter_context(closing(steps_from(job, order["begin"], peers)))
            elif "position" in order:
                position = Position(**order["position"])
                scale = order["loss_scale"] and LossScale.model_validate(order["loss_scale"])
                job.dropout.apply(position.step / position.total)
                take_step(job, optimizer, next(steps), position, order["lr"], scale, Turn(), peers)
            elif "score" in order and (feed := scored[order["score"]]):
                model.load_state_dict(order["weights"])
                with job.precision.autocast(order["score"] != "test"):
                    validate(job.task, feed, peers)
            else:
                return order
