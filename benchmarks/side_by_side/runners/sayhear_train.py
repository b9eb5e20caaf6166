"""`sayhear.train`, with the meter called after each update."""

import sayhear
from sayhear.training import step as stepping
from side_by_side.meter import Meter

meter, update = Meter(), stepping.update


def metered(*arguments):
    result = update(*arguments)
    assert result.applied, "a step was skipped"
    meter.did(result.seconds)
    return result


stepping.update, given = metered, meter.settings
sayhear.train(
    given.recipe, given.data, init=given.init, out="run", steps=100_000, device=given.device, overrides=given.overrides
)
