"""The commands that ZCode may send. A class's name, in camel case, is its name on the wire."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct, field

Name = Annotated[str, Meta(min_length=1)]
Milliseconds = Annotated[int, Meta(gt=0, le=2**53)]
Button = Literal["left", "right", "middle"]
Modifiers = tuple[Literal["Alt", "Control", "ControlOrMeta", "Meta", "Shift"], ...]
ExpressionKind = Literal["string", "function"]


def _camel(name: str) -> str:
    return name[0].lower() + name[1:]


class Strict(Struct, forbid_unknown_fields=True, rename="camel"):
    pass


class Point(Strict):
    x: float
    y: float


class Clip(Point):
    width: Annotated[float, Meta(gt=0)]
    height: Annotated[float, Meta(gt=0)]


class Selection(Strict):
    value: str | None = None
    label: str | None = None
    index: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if (self.value, self.label, self.index) == (None, None, None):
            raise ValueError("a selection needs `value`, `label` or `index`")


# The actions of the `playwright` command.


class Action(Strict, tag_field="name", tag=_camel):
    pass


class TimedAction(Action, kw_only=True):
    timeout_ms: Milliseconds | None = None


class DomSnapshot(Action):
    pass


class ElementsAt(Action, tag="elementInfo"):
    x: float
    y: float
    include_non_interactable: bool = False


class ElementScreenshot(ElementsAt, tag="elementScreenshot"):
    pass


class RunScript(TimedAction, tag="evaluate"):
    expression: Name
    expression_kind: ExpressionKind
    arg: Raw = Raw()


class WaitForLoadState(TimedAction):
    state: Literal["load", "domcontentloaded", "networkidle"] = "load"


class WaitForURL(TimedAction):
    url: Name
    wait_until: Literal["load", "domcontentloaded", "networkidle", "commit"] = "load"


ReadOperation = Literal[
    "allTextContents",
    "count",
    "getAttribute",
    "innerText",
    "isEnabled",
    "isVisible",
    "textContent",
    "waitFor",
]
InputOperation = Literal["click", "dblclick", "fill", "press", "selectOption", "setChecked"]
HiddenOperation = Literal["downloadMedia", "evaluate"]


class Locator(TimedAction):
    selector: Name
    operation: Literal[ReadOperation, InputOperation, HiddenOperation]
    value: str | int | float | None = None
    attribute: Name | None = None
    checked: bool = True
    replace: bool = True
    force: bool = False
    button: Button = "left"
    modifiers: Modifiers = ()
    state: Literal["attached", "detached", "visible", "hidden"] = "visible"
    selections: Annotated[tuple[Selection, ...], Meta(min_length=1)] = ()
    expression: Name | None = None
    expression_kind: ExpressionKind | None = None
    arg: Raw = Raw()

    def __post_init__(self) -> None:
        needs = {"fill": "value", "press": "value", "getAttribute": "attribute"}
        needed = (needs | {"selectOption": "selections"}).get(self.operation)
        if needed and getattr(self, needed) in (None, ()):
            raise ValueError(f"{self.operation} needs `{needed}`")


AnyAction = (
    DomSnapshot | ElementsAt | ElementScreenshot | RunScript | WaitForLoadState | WaitForURL
    | Locator
)  # fmt: skip


class Command(Strict, tag_field="method", tag=_camel):
    pass


# Commands for one tab.


class TabCommand(Command, kw_only=True):
    tab_id: str | None = None


class Navigate(TabCommand):
    url: Name


class Snapshot(TabCommand):
    max_elements: Annotated[int, Meta(gt=0, le=2**53)] = 200
    include_hidden: bool = False


class ElementInfo(TabCommand):
    x: float
    y: float


class Screenshot(TabCommand):
    ref: Name | None = None
    full_page: bool = False
    clip: Clip | None = None


class Evaluate(TabCommand):
    expression: Name


class WaitFor(TabCommand):
    selector: Name | None = None
    text: Name | None = None
    text_gone: Name | None = None
    timeout_ms: Milliseconds | None = None

    def __post_init__(self) -> None:
        if not (self.selector or self.text or self.text_gone):
            raise ValueError("waitFor needs `selector`, `text` or `textGone`")


class PlaywrightWaitForTimeout(TabCommand):
    timeout_ms: Annotated[int, Meta(ge=0, le=2**53)]


class Playwright(TabCommand):
    action: AnyAction


class HandleDialog(TabCommand):
    accept: bool
    prompt_text: str | None = None


class BrowserViewportSet(TabCommand):
    width: Annotated[int, Meta(ge=320, le=3840)]
    height: Annotated[int, Meta(ge=320, le=2160)]


class ActivateTab(TabCommand):
    def __post_init__(self) -> None:
        if not self.tab_id:
            raise ValueError("activateTab needs `tabId`")


class Back(TabCommand): ...


class Forward(TabCommand): ...


class Reload(TabCommand): ...


class GetState(TabCommand): ...


class GetDialog(TabCommand): ...


class BrowserViewportReset(TabCommand): ...


class Close(TabCommand): ...


# Mouse and keyboard.


class Input(TabCommand): ...


class Pointed(Input):
    ref: Name | None = None
    x: float | None = None
    y: float | None = None
    modifiers: Modifiers = ()

    def __post_init__(self) -> None:
        _ = self.target

    @property
    def target(self) -> str | Point:
        if self.ref:
            return self.ref
        if self.x is None or self.y is None:
            raise ValueError("give `ref`, or both `x` and `y`")
        return Point(self.x, self.y)


class Hover(Pointed): ...


class Click(Pointed):
    button: Button = "left"
    double_click: bool = False


class Fill(Input):
    ref: Name
    value: str


class Type(Input):
    text: str
    ref: Name | None = None


class Press(Input):
    key: Name
    ref: Name | None = None
    modifiers: Modifiers = ()


class CuaKeypress(Input):
    keys: Annotated[tuple[Name, ...], Meta(min_length=1)]


class Select(Input):
    ref: Name
    values: Annotated[tuple[str, ...], Meta(min_length=1)]


class Check(Input):
    ref: Name
    checked: bool = True


class Scroll(Input):
    ref: Name | None = None
    x: float = 0
    y: float = 0


class CuaScroll(Input):
    x: float
    y: float
    scroll_x: float
    scroll_y: float
    modifiers: Modifiers = ()


class DomCuaScroll(Input):
    scroll_x: float
    scroll_y: float
    node_id: Name | None = None


class Drag(Input):
    from_ref: Name | None = None
    to_ref: Name | None = None
    from_point: Point | None = field(default=None, name="from")
    to_point: Point | None = field(default=None, name="to")
    modifiers: Modifiers = ()

    def __post_init__(self) -> None:
        _ = self.path

    @property
    def path(self) -> tuple[str | Point, ...]:
        start, end = self.from_ref or self.from_point, self.to_ref or self.to_point
        if not (start and end):
            raise ValueError("drag needs `fromRef` or `from`, and `toRef` or `to`")
        return start, end


class CuaDrag(Input):
    path: Annotated[tuple[Point, ...], Meta(min_length=1)]
    modifiers: Modifiers = ()


# Commands for the whole browser.


class List(Command): ...


class NewTab(Command): ...


class ListUserTabs(Command): ...


class NameSession(Command):
    name: Annotated[str, Meta(pattern=r"\S")]


class TurnEnded(Command):
    turn_id: Name | None = None


class CloseSession(Command):
    close_tabs: bool = True


class CancelRequest(Command):
    request_id: Name


AnyCommand = (
    Navigate | Back | Forward | Reload | GetState | Snapshot | ElementInfo | Screenshot | Evaluate
    | WaitFor | PlaywrightWaitForTimeout | Playwright | GetDialog | HandleDialog
    | BrowserViewportSet | BrowserViewportReset | ActivateTab | Close
    | Hover | Click | Fill | Type | Press | CuaKeypress | Select | Check
    | Scroll | CuaScroll | DomCuaScroll | Drag | CuaDrag
    | List | NewTab | ListUserTabs | NameSession | TurnEnded | CloseSession | CancelRequest
)  # fmt: skip
