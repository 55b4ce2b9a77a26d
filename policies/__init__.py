"""The built-in stages, in the order in which they run."""

from policies.commands import Commands
from policies.effort import Effort
from policies.gears import Gears
from policies.intent import Intent
from policies.learned import Learned
from policies.loops import Loops
from policies.plans import Plans
from policies.sections import Sections
from policies.vision import Vision

STAGES = [
    Commands,  # first, so that a switch holds for the request that carries it
    Intent,  # may move the session to another route, whose stages then run
    Sections,
    Gears,
    Effort,  # weighs the gear's wish
    Vision,
    Loops,  # before the plans, so that it sees every step
    Plans,  # may answer without the model, once the effort is settled
    Learned,  # last, since it is bound to the effort that the others settle on
]
