"""A setting's value, checked and converted. pydantic could do this, but GPU machines often lack it."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args

from ispw_tools.errors import UsageError

_Limit = tuple[str, Callable[[Any], bool]]

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_LIMITS: dict[str, _Limit] = {
    "phases": ("a whole number, 0 or more", lambda value: value >= 0),
    "warmup": ("a whole number, 0 or more", lambda value: value >= 0),
    "window": ("an even number, 16 or more", lambda value: value >= 16 and value % 2 == 0),
    "overview": ("a whole number, 16 or more", lambda value: value >= 16),
    "width": ("a whole number, 2 or more", lambda value: value >= 2),
    "rate": ("a number above 0", lambda value: 0 < value < math.inf),
    "beta2": ("a number from 0 to below 1", lambda value: 0 <= value < 1),
    "jitter": ("a number from 0 to 0.5", lambda value: 0 <= value <= 0.5),
    "halvings": ("numbers, such as 0.5,0.75", lambda value: True),
}
"""By a word of the setting's name. Any other number counts something."""
_COUNT: _Limit = ("a whole number, 1 or more", lambda value: value >= 1)


def checked(name: str, value: object, kind: Any) -> Any:
    """A value, or its text, as `kind`: bool, int, float, a tuple of floats or a Literal."""
    text = str(value).strip()
    if kind is bool:
        if text.lower() in _YES + _NO:
            return text.lower() in _YES
        wanted = "true or false"
    elif kind in (int, float, tuple[float, ...]):
        words = name.replace(".", "_").split("_")
        wanted, allowed = next((_LIMITS[word] for word in words if word in _LIMITS), _COUNT)
        with suppress(ValueError):
            numbers = text.strip("[()]").replace(",", " ").split()
            converted = kind(text) if kind in (int, float) else tuple(map(float, numbers))
            if allowed(converted):
                return converted
    elif text in get_args(kind):
        return text
    else:
        wanted = f"one of {', '.join(get_args(kind))}"
    raise UsageError(f"Cannot use the setting {name}={value}: it must be {wanted}.")
