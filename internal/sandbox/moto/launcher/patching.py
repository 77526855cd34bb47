"""The means by which the other modules change moto."""

from collections.abc import Callable
from typing import Any

from moto.core.exceptions import ServiceException
from moto.core.responses import ActionResult


class Refusal(ServiceException):
    """An error of any service. moto takes an error's service from its module, so this is ours."""


def refuse(response: Any, code: str, message: str) -> Any:
    """Return what call_action gives for an error, in the protocol of the response's service."""
    return response.serialized(ActionResult(Refusal(code, message)))


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace owner.name with a function that gets the original as its first argument."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))

    return install
