"""msgspec's validation errors, in the words of someone who wrote a file or a request."""

import re

_PLAINER = {
    r"Expected `str` matching regex '\\S'": "must not be blank",
    r"Expected `str` matching regex '^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\\Z'": (
        "must be 1 to 64 letters, digits, `_` or `-`, and start with a letter or digit"
    ),
    "Object contains unknown field": "unknown key",
    "Object missing required field": "missing key",
    "Invalid enum value": "unknown value",
    "Expected": "expected",
}
_LOCATED = re.compile(r"(?P<problem>.*) - at (?:`key` in )?`\$\.?(?P<path>.*)`", re.DOTALL)


def explain(error: Exception, within: str = "") -> str:
    """One line, such as "profiles.glm.mode: unknown value 'fast'"."""
    problem, path = str(error), ""
    if located := _LOCATED.fullmatch(problem):
        problem, path = located["problem"], located["path"]
    for jargon, plain in _PLAINER.items():
        problem = problem.replace(jargon, plain)
    where = ".".join(filter(None, [within, path]))
    return f"{where}: {problem}" if where else problem
