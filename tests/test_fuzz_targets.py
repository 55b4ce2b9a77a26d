"""Runs each fuzz target on a small set of seeded inputs."""

import random

import pytest

from fuzz.fuzz_input import FuzzInput
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_fuzz_target_passes_on_seeded_input(name):
    for seed in range(60):
        TARGETS[name](FuzzInput(random.Random(seed).randbytes(400)))
