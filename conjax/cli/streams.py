"""Standard streams that tolerate a closed pipe, so that a command piped into `head` still finishes."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast


class _BrokenPipeSafeStream:
    """Wraps a text stream, and discards its output once the reader has closed the pipe."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            with open(os.devnull, "w") as null_device:
                os.dup2(null_device.fileno(), self._stream.fileno())
        return len(text)


@contextlib.contextmanager
def ignore_broken_pipes() -> Iterator[None]:
    """Makes `sys.stdout` and `sys.stderr` discard their output in place of raising BrokenPipeError."""
    stdout = cast(TextIO, _BrokenPipeSafeStream(sys.stdout))
    stderr = cast(TextIO, _BrokenPipeSafeStream(sys.stderr))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield
