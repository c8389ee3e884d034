"""Waiting for every worker to start. TensorFlow would wait too, but in silence and deaf to signals."""

import contextlib
import socket
import time
from collections.abc import Sequence

from framework.core.errors import ConfigError, WorkerLostError, join_truncated

_GO = b"go\n"


def rendezvous(addresses: Sequence[str], rank: int, seconds: float) -> None:
    """It is held on the chief's port, which is free again for TensorFlow before anyone goes on."""
    host, _, port = addresses[0].rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise ConfigError(f"TF_CONFIG has the address {addresses[0]}.", "Give each worker as HOST:PORT.")
    deadline = time.monotonic() + seconds
    if rank == 0:
        absent = [addresses[other] for other in _absent(int(port), len(addresses), deadline)]
        problem = f"there is no word from {join_truncated(absent)}" if absent else ""
    else:
        called = _answer((host.strip("[]"), int(port)), rank, deadline)
        problem = "" if called else f"the chief at {addresses[0]} has not gathered all workers"
    if problem:
        raise WorkerLostError(
            f"after {seconds:g} seconds, {problem}.",
            f"Look at the others' output, and check that they can reach {addresses[0]}. If they are only slow, "
            "raise runtime.timeout.",
        )


def _absent(port: int, size: int, deadline: float) -> list[int]:
    waited_for, present = {f"{rank}\n".encode(): rank for rank in range(1, size)}, []
    with contextlib.ExitStack() as connections:
        with _listener(port) as listener:
            while waited_for and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    connection = connections.enter_context(listener.accept()[0])
                    connection.settimeout(5)
                    if waited_for.pop(connection.recv(16), None):
                        present.append(connection)
        if not waited_for:
            for connection in present:
                with contextlib.suppress(OSError):
                    connection.sendall(_GO)
    return list(waited_for.values())


def _listener(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server(
            ("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
        )
    except OSError as error:
        raise ConfigError(
            f"the chief cannot listen on port {port}: {error.strerror}.", "End what holds it, or choose another port."
        ) from None
    listener.settimeout(0.5)
    return listener


def _answer(chief: tuple[str, int], rank: int, deadline: float) -> bool:
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection(chief, left) as connection:
            connection.sendall(f"{rank}\n".encode())
            if connection.recv(len(_GO)) == _GO:
                return True
        time.sleep(0.2)
    return False
