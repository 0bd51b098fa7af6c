"""What a model file's `build(case)` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

_ON_HOST = "_stepbench_on_host"


def on_host(tensor: Tensor) -> Tensor:
    """An input or target that stays on the CPU in its own type, such as the lengths of packed sequences."""
    marked = tensor.detach().cpu()
    setattr(marked, _ON_HOST, True)
    return marked


def is_on_host(tensor: Tensor) -> bool:
    return hasattr(tensor, _ON_HOST)


@dataclass(frozen=True)
class Generation:
    """N new tokens are `state = prefill(*inputs)`, then `state = decode(state)` N-1 times.

    `prefill` must start afresh each time. A state is a tensor or a nest of them; put the logits in it, so
    that they are checked. Neither function may wait for the device. Each is compiled if a backend is given.
    """

    prefill: Callable[..., Any]
    decode: Callable[[Any], Any]


@dataclass(frozen=True)
class Batch:
    """One of `Model.more_batches`. The fields mean what a `Model`'s do."""

    inputs: tuple[Any, ...]
    targets: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    items: int | None = None


@dataclass(frozen=True)
class Model:
    """A module and a batch. The harness seeds, places, casts, compiles and wraps them."""

    module: Any
    """An `nn.Module`, or any other callable."""
    inputs: tuple[Any, ...]
    loss: Callable[..., Tensor] | None = None
    """Called as `loss(output, *targets)`, with half-precision outputs raised to fp32."""
    targets: tuple[Any, ...] = ()
    """Placed on the device. Floating-point targets stay in fp32, or fp64 in that precision."""

    _: KW_ONLY
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    """Keyword inputs of the module, placed and cast like `inputs`."""
    more_batches: Sequence[Batch | tuple[Any, ...]] = ()
    """Further batches, or their inputs alone. A timed step is then one pass over all of them, in order."""

    step: Callable[..., Any] | None = None
    """Your own step, called as `step(*inputs, **kwargs)` in place of the harness's, `loss` and `stages`.

    The harness then places the module and inputs and applies autocast. Backward and updates are yours.
    """
    stages: Callable[..., Iterator[tuple[Module, Tensor]]] | None = None
    """Training with several optimizers, instead of `loss`: `stages(*inputs)` yields `(part, loss)` pairs.

    After each, the harness clears that part's gradients, runs backward and updates that part alone.
    """
    generation: Generation | None = None
    calibrate: bool = True
    """Outside training, set batch-norm statistics from the batch, so that random weights give sane numbers."""

    unit: str | None = None
    """What throughput counts, such as `images`. Defaults to the catalog's."""
    items: int | None = None
    """Units in one step. Defaults to the batch size, times the length when the unit is `tokens`."""
    built: str | None = None
    """Printed with the result, where the model's name does not say what was built."""
    revision: int | None = None
    """This case's revision, in place of the one in the model's TOML file."""
