"""Our `cached_property`. The one in `functools` takes a lock in Python 3.11, which slows generation by about 2%."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_set = object.__setattr__  # it works on a frozen dataclass, and unlike `__dict__` it keeps the other fields fast


class cached_property(Generic[T]):
    """Do not read one through `super()`: that would store its value in place of the subclass's."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:  # `help` and `abc` look it up on the class
            return self  # type: ignore[return-value]
        value = self._compute(instance)
        _set(instance, self._name, value)
        return value
