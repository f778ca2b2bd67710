"""Receives widgets' messages while a cell is running, which a Jupyter kernel would hold back until its end.

ipykernel 7 reads all messages on a thread of its own, and we take ours out there. This file is the only one
that knows ipykernel's insides. With an older kernel, no messages arrive.
"""

import sys
from collections.abc import Callable
from typing import Any

_listeners: dict[str, Callable[[dict[str, Any]], None]] = {}


def kernel() -> Any:
    """The Jupyter kernel that we run in, or None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def listen(model_id: str, listener: Callable[[dict[str, Any]], None]) -> None:
    """Have the custom messages of one widget passed to `listener`, on another thread."""
    _listeners[model_id] = listener
    _set_receiver(_receive)


def stop_listening(model_id: str) -> None:
    del _listeners[model_id]
    if not _listeners:
        _set_receiver(None)


def _set_receiver(receiver: Any) -> None:
    if getattr(kernel(), "shell_channel_thread", None):
        stream = kernel().shell_stream
        stream.io_loop.add_callback(
            stream.on_recv, receiver or kernel().shell_channel_thread_main, copy=False
        )


async def _receive(frames: list[Any]) -> None:
    session = kernel().session
    # This checks the signature. Without the content, it does not count the message as seen.
    message = session.deserialize(session.feed_identities(frames, copy=False)[1], content=False, copy=False)
    if message["header"]["msg_type"] == "comm_msg":
        content = session.unpack(message["content"])
        listener = _listeners.get(content["comm_id"])
        if listener and content["data"].get("method") == "custom":
            listener(content["data"]["content"])
            return
    await kernel().shell_channel_thread_main(frames)
