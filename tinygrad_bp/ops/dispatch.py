"""The table that sends NumPy's functions, called on a box, to our operations."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from .record import Box, concrete

Function = TypeVar("Function", bound=Callable[..., Any])

# Keys are NumPy functions, ufuncs, or (ufunc, method name) for the likes of np.add.reduce.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def implements(*numpy_functions: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(numpy_functions, function))
        return function

    return register


def call_ufunc(ufunc: Any, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if method == "__call__":
        if not kwargs and ufunc in FUNCTIONS:
            return FUNCTIONS[ufunc](*args)
        return call_unboxed(ufunc, f"np.{ufunc.__name__}", args, kwargs)
    if (ufunc, method) in FUNCTIONS and _accepts(FUNCTIONS[ufunc, method], args, kwargs):
        return FUNCTIONS[ufunc, method](*args, **kwargs)
    return call_unboxed(getattr(ufunc, method), f"np.{ufunc.__name__}.{method}", args, kwargs)


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    ours = FUNCTIONS.get(function)
    if ours is not None:
        try:
            return ours(*args, **kwargs)
        except TypeError:
            if _accepts(ours, args, kwargs):
                raise
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    return call_unboxed(function, name, args, kwargs)


def unboxed(x: Any, unbox: Callable[[Box], Any]) -> Any:
    """Arguments, with `unbox` applied to each box among them."""
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(unboxed(item, unbox) for item in x)
    if type(x) is dict:
        return {key: unboxed(item, unbox) for key, item in x.items()}
    return unbox(x) if isinstance(x, Box) else x


def call_unboxed(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Let NumPy do what we have no operation for, provided that no derivative is lost."""

    def unbox(x: Box) -> Any:
        if x.differentiated:
            raise TypeError(_refusal(name, kwargs, known=function in FUNCTIONS))
        return x.for_numpy(name) if hasattr(x, "for_numpy") else concrete(x, name)

    return function(*unboxed(args, unbox), **unboxed(kwargs, unbox))


def _accepts(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _refusal(name: str, kwargs: dict[str, Any], known: bool) -> str:
    if kwargs.get("out") is not None:
        return (
            f"{name} was asked to write a value being differentiated into an existing array (out=, or "
            "`array += tensor`), which would lose its gradient. Write `a = a + t`, or make `a` a Tensor."
        )
    detail = f" with these arguments ({', '.join(kwargs) or 'too many by position'})" if known else ""
    return (
        f"{name} is not differentiable here{detail}. Rewrite it with supported functions, give it a rule "
        "with tb.primitive, or call it on t.detach() if no gradient should flow through it."
    )
