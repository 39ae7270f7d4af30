"""An online network that Adam trains, and the target network that follows it."""

import copy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

Network = TypeVar("Network", bound=nn.Module)


class Learner(Generic[Network]):
    """Both networks start as copies of `encoder`.

    Adam is called as a function on state that is kept here as plain tensors. They can be stored without
    pickle, and torch's optimiser class would spend seconds importing its compiler.
    """

    def __init__(self, encoder: Network, momentum: float = 0.9) -> None:
        self.momentum = momentum
        self.online = copy.deepcopy(encoder).requires_grad_(True)
        self.target = copy.deepcopy(encoder).requires_grad_(False)
        self.weights: list[Tensor] = list(self.online.parameters())
        self._means = [torch.zeros_like(weight) for weight in self.weights]
        self._squares = [torch.zeros_like(weight) for weight in self.weights]
        self._steps = [torch.zeros(()) for _ in self.weights]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Move the online network along its gradients, and clear them."""
        moving = [index for index, weight in enumerate(self.weights) if weight.grad is not None]
        weights, means, squares, steps = (
            [tensors[index] for index in moving]
            for tensors in (self.weights, self._means, self._squares, self._steps)
        )
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        adam(
            weights, gradients, means, squares, [], steps, foreach=True, lr=learning_rate,
            beta1=self.momentum, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip
        self.online.zero_grad()

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Set target = rate * online + (1 - rate) * target."""
        torch._foreach_lerp_(list(self.target.parameters()), self.weights, rate)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that training changes. They are not copies: writing to them restores a state."""
        groups: dict[str, list[Tensor]] = {
            "online": self.weights,
            "target": list(self.target.parameters()),
            "mean": self._means,
            "square": self._squares,
            "step": self._steps,
        }
        names = [name for name, _ in self.online.named_parameters()]
        return {
            f"{group}.{name}": tensor.detach()
            for group, tensors in groups.items()
            for name, tensor in zip(names, tensors, strict=True)
        }
