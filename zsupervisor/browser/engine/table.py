"""Tables of handlers. A handler serves the commands that its first parameter is typed with."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, get_args, get_type_hints

from ..rules import Payload

Target = TypeVar("Target")
Handler = Callable[[Any, Target], Coroutine[Any, Any, Payload | None]]


class Table(dict[type, Handler[Target]]):
    def add(self, handler: Handler[Target]) -> Handler[Target]:
        served = next(iter(get_type_hints(handler).values()))
        self.update(dict.fromkeys(get_args(served) or [served], handler))
        return handler
