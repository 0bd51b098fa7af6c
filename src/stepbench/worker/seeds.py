"""Seeds every usual random generator, so that two processes build the same model and draw the same numbers."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import json
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any
from unittest.mock import patch

import torch


def _numpy() -> Any:
    """Its `random`. torch has imported numpy if it is installed."""
    return getattr(sys.modules.get("numpy"), "random", None)


@contextlib.contextmanager
def seeded(seed: int, held: Sequence[Any] = ()) -> Iterator[None]:
    """Seeds the global generators and those in `held`. One that is made meanwhile without a seed gets one too."""
    torch.manual_seed(seed)
    random.seed(seed)
    for generator in held:
        if isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        elif isinstance(generator, random.Random):
            generator.seed(seed)
        else:
            generator.state = type(generator)(seed).state
    next(tempfile._get_candidate_names())  # type: ignore[attr-defined]  # its generator must stay unpredictable
    entropy, usual = random.Random(seed), random.Random.seed

    def seed_python(self: random.Random, a: Any = None, version: int = 2) -> None:
        usual(self, entropy.getrandbits(128) if a is None else a, version)

    with contextlib.ExitStack() as patches:
        patches.enter_context(patch.object(random.Random, "seed", seed_python))
        if numpy := _numpy():
            numpy.seed(seed)
            patches.enter_context(patch.object(numpy.bit_generator, "randbits", entropy.getrandbits))
        yield


def held_generators() -> list[Any]:
    """Those that any object holds. torch's are not tracked by the collector, so they are found by their holders."""
    kinds = (
        torch.Generator,
        random.Random,
        *([numpy.Generator, numpy.RandomState] if (numpy := _numpy()) else []),
    )
    tracked = gc.get_objects()
    referents = gc.get_referents(*tracked)
    untracked = [value for value in referents if type(value) in (dict, tuple) and not gc.is_tracked(value)]
    objects = [*referents, *gc.get_referents(*untracked)]
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, kinds)} - {random.SystemRandom}
    held = {id(value): value for value in objects if type(value) in wanted}
    return [getattr(generator, "_bit_generator", generator) for generator in held.values()]


def drawn_since(seed: int, device: torch.device, held: Sequence[Any]) -> list[str]:
    """Digests of the generators that have moved on from this seed. Equal in two processes that drew as much."""
    now = _digests(device, held)
    with seeded(seed, held):
        return sorted(now - _digests(device, held))


def _digests(device: torch.device, held: Sequence[Any]) -> set[str]:
    states: list[Any] = [torch.get_rng_state(), random.getstate()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    if numpy := _numpy():
        states.append(numpy.get_state(legacy=False))
    for generator in held:
        if isinstance(generator, torch.Generator):
            states.append(generator.get_state())
        else:
            states.append(generator.getstate() if isinstance(generator, random.Random) else generator.state)
    return {
        hashlib.sha256(json.dumps(state, default=lambda array: array.tolist()).encode()).hexdigest()
        for state in states
    }
