"""The first-order update rules. Names, defaults and formulas are PyTorch's, where it has the rule."""

from typing import Any

import numpy as np

from ..ops.elementwise import sqrt, where
from ..ops.record import Array
from .elementwise import ElementwiseOptimizer, Settings
from .groups import Group

Scalars = tuple[Array, ...]


def _downhill(settings: Settings, w: Array, g: Array) -> Array:
    """The gradient of what is minimised: the loss or its negative, plus the weight penalty."""
    g = -g if settings["maximize"] else g
    return g + settings["weight_decay"] * w if settings["weight_decay"] else g


class SGD(ElementwiseOptimizer):
    """Gradient descent, with momentum if asked: v <- momentum * v + g, then w <- w - lr * v.

    At a fixed rate this is Rumelhart, Hinton and Williams's s <- momentum * s - lr * g.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )

    def _admit(self, group: Group) -> None:
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError(
                "nesterov=True needs a positive momentum and no dampening, but got "
                f"momentum={group['momentum']} and dampening={group['dampening']}."
            )
        super()._admit(group)

    @staticmethod
    def buffers(settings: Settings) -> tuple[str, ...]:
        return ("momentum_buffer",) if settings["momentum"] else ()

    @staticmethod
    def scalars(settings: Settings, lr: Array, count: Array) -> Scalars:
        if not settings["dampening"]:
            return lr, 1.0
        return lr, where(count == 1, 1.0, 1 - settings["dampening"])  # the first step is not dampened

    @staticmethod
    def update(settings: Settings, scalars: Scalars, w: Array, g: Array, *buffers: Array) -> Any:
        lr, share = scalars
        g = _downhill(settings, w, g)
        if not buffers:
            return (w - lr * g,)
        v = settings["momentum"] * buffers[0] + (share * g if settings["dampening"] else g)
        return w - lr * (g + settings["momentum"] * v if settings["nesterov"] else v), v


class ExponentialSmoothing(ElementwiseOptimizer):
    """Sejnowski and Rosenberg's smoothed gradient: v <- alpha * v + (1 - alpha) * g, then w <- w - lr * v.

    v starts at 0, so this is momentum `alpha` at the rate `lr * (1 - alpha)`.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        alpha: float = 0.9,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, alpha=alpha, weight_decay=weight_decay, maximize=maximize)

    @staticmethod
    def buffers(settings: Settings) -> tuple[str, ...]:
        return ("exp_avg",)

    @staticmethod
    def update(settings: Settings, scalars: Scalars, w: Array, g: Array, *buffers: Array) -> Any:
        v = _smoothed(buffers[0], _downhill(settings, w, g), settings["alpha"])
        return w - scalars[0] * v, v


def _smoothed(average: Array, new: Array, decay: float) -> Array:
    return decay * average + (1 - decay) * new


class RMSprop(ElementwiseOptimizer):
    """Descent with each gradient divided by its running root mean square."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )

    @staticmethod
    def buffers(settings: Settings) -> tuple[str, ...]:
        centered, momentum = settings["centered"], bool(settings["momentum"])
        return ("square_avg",) + ("grad_avg",) * centered + ("momentum_buffer",) * momentum

    @staticmethod
    def update(settings: Settings, scalars: Scalars, w: Array, g: Array, *buffers: Array) -> Any:
        g = _downhill(settings, w, g)
        spread = _smoothed(buffers[0], g * g, settings["alpha"])
        new = [spread]
        if settings["centered"]:
            mean = _smoothed(buffers[1], g, settings["alpha"])
            spread = np.maximum(spread - mean * mean, 0)  # rounding can make a variance negative
            new.append(mean)
        direction = g / (sqrt(spread) + settings["eps"])
        if settings["momentum"]:
            direction = settings["momentum"] * buffers[-1] + direction
            new.append(direction)
        return w - scalars[0] * direction, *new


class Adam(ElementwiseOptimizer):
    """Kingma and Ba's Adam: the running mean of the gradient over its running root mean square."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize
        )

    @staticmethod
    def buffers(settings: Settings) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq") + ("max_exp_avg_sq",) * settings["amsgrad"]

    @staticmethod
    def scalars(settings: Settings, lr: Array, count: Array) -> Scalars:
        # Both averages start at 0, and so are too small by 1 - beta**count. The rate and eps make up for it.
        beta1, beta2 = settings["betas"]
        root = sqrt(1 - beta2**count)
        return lr * root / (1 - beta1**count), settings["eps"] * root

    @staticmethod
    def update(settings: Settings, scalars: Scalars, w: Array, g: Array, *buffers: Array) -> Any:
        rate, eps = scalars
        beta1, beta2 = settings["betas"]
        g = _downhill(settings, w, g)
        new = [_smoothed(buffers[0], g, beta1), _smoothed(buffers[1], g * g, beta2)]
        if settings["amsgrad"]:
            new.append(np.maximum(buffers[2], new[1]))
        return w - rate * new[0] / (sqrt(new[-1]) + eps), *new


class AdamW(Adam):
    """Adam with Loshchilov and Hutter's decoupled weight decay, which shrinks the weights directly."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)

    @staticmethod
    def scalars(settings: Settings, lr: Array, count: Array) -> Scalars:
        return *Adam.scalars(settings, lr, count), 1 - lr * settings["weight_decay"]

    @staticmethod
    def update(settings: Settings, scalars: Scalars, w: Array, g: Array, *buffers: Array) -> Any:
        return Adam.update({**settings, "weight_decay": 0}, scalars[:2], scalars[2] * w, g, *buffers)
