"""The optimisers that torch lacks, or has in another form."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from ..hardware import choose_precision


class _Optimizer(torch.optim.Optimizer):
    def _due(self, *names: str) -> Iterator[tuple[dict[str, Any], torch.Tensor, torch.Tensor, Any]]:
        """Each parameter that has a gradient, with its group and a state that holds `names`."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    state = self.state[parameter]
                    if not state:
                        state.update({name: torch.zeros_like(parameter) for name in names})
                    yield group, parameter, parameter.grad, state


class CentredRmsProp(_Optimizer):
    """m ← 0.8 m + rate × g / √(s - a² + 1e-10), then w ← w - m.

    Torch's has epsilon outside the root and the rate outside the momentum, so a rate that changes
    gives other weights. The running mean a and mean square s start at zero.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, weight, gradient, state in self._due("mean", "square", "momentum"):
            mean = state["mean"].lerp_(gradient, 0.1)
            square = state["square"].lerp_(gradient.square(), 0.1)
            # Rounding can take the variance of a steady gradient below zero.
            spread = square.addcmul(mean, mean, value=-1).clamp_(min=0).add_(1e-10).sqrt_()
            weight.sub_(state["momentum"].mul_(0.8).addcdiv_(gradient, spread, value=group["lr"]))


class Muon(_Optimizer):
    """Orthogonalised momentum (Jordan et al.) for the hidden matrices, and Adam for the rest.

    Updates are scaled to the size of Adam's, so that one rate serves both.
    """

    def __init__(self, model: nn.Module, rate: float, weight_decay: float) -> None:
        hidden = [p for p in model.parameters() if p.ndim > 1][1:-1]
        others = [p for p in model.parameters() if not any(p is each for each in hidden)]
        groups = [
            {"params": hidden, "is_hidden": True},
            {"params": others, "is_hidden": False},
        ]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})
        is_native = choose_precision("auto", hidden[0].device) == "bfloat16"
        self._dtype = torch.bfloat16 if is_native else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, weight, gradient, state in self._due("momentum"):
            if group["is_hidden"]:
                ahead = gradient.lerp(state["momentum"].lerp_(gradient, 0.05), 0.95)
                matrix = _orthogonalised(ahead.to(self._dtype).flatten(1))
                update, scale = matrix.reshape(weight.shape), 0.2 * max(matrix.shape) ** 0.5
            else:
                step = state["steps"] = state.get("steps", 0) + 1
                square = state.setdefault("square", torch.zeros_like(weight))
                spread = (square.lerp_(gradient.square(), 0.01) / (1 - 0.99**step)).sqrt_()
                update = state["momentum"].lerp_(gradient, 0.1) / spread.add_(1e-8)
                scale = 1 / (1 - 0.9**step)
            if weight.ndim > 1:
                weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update, alpha=group["lr"] * scale)


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz steps, which take all but the least singular values to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        factor = gram.addmm(gram, gram, beta=-4.775, alpha=2.0315)
        matrix = matrix.addmm(factor, matrix, beta=3.4445)
    return matrix
