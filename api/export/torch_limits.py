"""What torch cannot follow into native kernels. Left alone, each of these would take their results for constants."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

_REVERSE_ONLY = "a compiled diagram has derivatives in reverse mode only"
_TRACING_MODES = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE)


def refuse_tracing(*values: Any) -> None:
    if (
        torch.jit.is_tracing()
        or any(torch._C._get_dispatch_mode(mode) is not None for mode in _TRACING_MODES)
        or any(isinstance(value, torch.fx.Proxy) for value in values)
    ):
        raise NotImplementedError(
            "a compiled diagram cannot be traced: torch.jit.trace, torch.export and torch.fx do not see into its "
            "kernels. Use `torch.save` to keep the module, or `para compile` to deploy it"
        )


def refuse_transforms(values: Sequence[Any]) -> None:
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(
            f"{_REVERSE_ONLY}, and the transforms of torch.func (grad, vjp, jvp, jacrev, jacfwd, hessian, vmap) cannot "
            "follow it. Use `backward` or `torch.autograd.grad`, and a batch of graphs in place of vmap"
        )
    if forward_ad._current_level >= 0 and any(map(_has_tangent, values)):
        raise NotImplementedError(f"{_REVERSE_ONLY}, so it takes no dual tensor of forward-mode AD")


def refuse_batched(gradients: Sequence[torch.Tensor]) -> None:
    if any(map(torch._C._functorch.is_legacy_batchedtensor, gradients)):
        raise NotImplementedError(
            "a compiled diagram pulls back one gradient at a time: leave out `vectorize` and `is_grads_batched`"
        )


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
