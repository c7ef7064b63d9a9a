"""Every error that a model, an input or a backend can cause."""

from __future__ import annotations


class NeurunError(Exception):
    """Names a cause and, where there is one, a remedy."""

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}" if self.remedy else self.cause

    def locate(self, where: str) -> None:
        """Prefix the cause with the place where it arose."""
        self.cause = f"{where}: {self.cause}"


class ModelError(NeurunError):
    """The model cannot be read."""


class Invalid(ModelError):
    """An operation does not accept its parameters or inputs."""


class Unsupported(ModelError):
    """The model is well formed but needs something that is not implemented."""


class InputError(NeurunError):
    """The arrays or options given do not fit the model."""


class IndexOutOfRange(InputError):
    """An index that came from data points outside its tensor."""


class BackendError(NeurunError):
    """A backend is absent, or failed."""


class LimitExceeded(NeurunError):
    """The model or the run passed one of the session's limits."""


class LoopTimeout(LimitExceeded):
    """A While loop ran for longer than allowed."""
