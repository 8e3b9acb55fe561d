"""The two kinds of failure that carry a stable code."""


class CodedError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Refusal(CodedError):
    """An operation was refused. The code is upper case, such as `TASK_STATE`."""


class AttemptError(CodedError):
    """An attempt cannot go on. The code is lower case, such as `timeout`.

    The message is published, so it never quotes a provider's error or a tool's output.
    """
