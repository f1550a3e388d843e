"""The table that sends NumPy's functions, called on a box, to our operations."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .record import Box, as_array, concrete

Function = TypeVar("Function", bound=Callable[..., Any])

# Keys are NumPy functions, ufuncs, or (ufunc, method name) for the likes of np.add.reduce.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def implements(*numpy_functions: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(numpy_functions, function))
        return function

    return register


def call_ufunc(ufunc: Any, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if method == "__call__" and ufunc in FUNCTIONS:
        if not kwargs:
            return FUNCTIONS[ufunc](*args)
        if ufunc.nout == 1 and not ufunc.signature:
            options = {name: kwargs[name] for name in kwargs.keys() - {"order", "subok", "casting"}}
            if "signature" in options or "out" in options and not isinstance(options["out"][0], Box):
                return _call_unboxed(ufunc, name_of(ufunc), args, kwargs)
            return _call_with_options(FUNCTIONS[ufunc], args, **options)
    if method == "outer" and ufunc in FUNCTIONS:
        left, right = map(as_array, args)
        return ufunc(np.reshape(left, left.shape + (1,) * len(right.shape)), right, **kwargs)
    if method == "__call__":
        return _call(ufunc, ufunc, args, kwargs)
    return _call((ufunc, method), getattr(ufunc, method), args, kwargs)


def _call_with_options(
    ours: Callable[..., Any], args: Any, out: Any = None, where: Any = True, dtype: Any = None
) -> Any:
    if dtype is not None:
        args = [np.astype(as_array(arg), dtype) for arg in args]
    if where is True:
        result = ours(*args)
    else:
        with np.errstate(all="ignore"):  # what is not chosen is computed all the same
            result = np.where(where, ours(*args), False if out is None else out[0])
    return result if out is None else _stored(result, out[0])


def _stored(result: Any, out: Any) -> Any:
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(
            f"Cannot store a result of {result.dtype} in out= of {out.dtype}; give it a float dtype."
        )
    out[...] = result
    return out


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return _call(function, function, args, kwargs)


def _call(key: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    ours = FUNCTIONS.get(key)
    if "out" in kwargs and ours is not None:
        out = kwargs["out"][0] if type(kwargs["out"]) is tuple else kwargs["out"]
        if out is None or isinstance(out, Box):
            result = _call(key, function, args, {name: kwargs[name] for name in kwargs if name != "out"})
            return result if out is None else _stored(result, out)
    elif ours is not None:
        try:
            return ours(*args, **kwargs)
        except TypeError:
            if _accepts(ours, args, kwargs):
                raise
        required, options = _by_name(function, args, kwargs)
        if len(required) < len(args) or len(options) < len(kwargs):
            return _call(key, function, required, options)
    return _call_unboxed(function, name_of(key), args, kwargs)


def _by_name(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The same call, with NumPy's optional arguments by keyword, less those that are at their defaults."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # before NumPy 2.4, functions written in C have none
        return args, kwargs
    signature.bind(*args, **kwargs)  # a method's arguments have not been checked yet
    required, options = [], dict(kwargs)
    for index, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += args[index:]
            args = ()
        elif index < len(args):
            if parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
                required.append(args[index])
            else:
                options[name] = args[index]
        value, default = options.get(name, parameter), parameter.default
        if value is default or type(value) is str and value == default:
            del options[name]
    return required, options


def name_of(key: Any) -> str:
    """How users write a key of FUNCTIONS."""
    if isinstance(key, tuple):
        return f"np.{key[0].__name__}.{key[1]}"
    module = getattr(key, "__module__", "numpy" if getattr(np, key.__name__, None) is key else None)
    return f"{module.replace('numpy', 'np')}.{key.__name__}" if module else key.__name__


def unboxed(x: Any, unbox: Callable[[Box], Any]) -> Any:
    """Arguments, with `unbox` applied to each box among them."""
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(unboxed(item, unbox) for item in x)
    if type(x) is dict:
        return {key: unboxed(item, unbox) for key, item in x.items()}
    return unbox(x) if isinstance(x, Box) else x


def _call_unboxed(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Let NumPy do what we have no operation for, provided that no derivative is lost."""

    def unbox(x: Box) -> Any:
        if x.differentiated:
            raise TypeError(_refusal(name, kwargs, known=function in FUNCTIONS))
        return x.for_numpy(name) if hasattr(x, "for_numpy") else concrete(x, name)

    if name.endswith(".at") and isinstance(args[0], Box):  # ufunc.at may write even to a read-only array
        target = np.array(unbox(args[0]))
        function(target, *unboxed(args[1:], unbox))
        _stored(target, args[0])
        return None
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
