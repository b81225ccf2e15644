"""A worker's place in its team. Supervisors hand these out, so nothing here imports PyTorch."""

import socket
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Seat:
    rank: int
    size: int
    # Of this worker's machine. It listens on no other address.
    address: str
    leader: tuple[str, int]
    # The leader's open socket, as a file's number. Binding it first leaves no race for the port.
    listener: int | None = None

    @classmethod
    def of_leader(cls, size: int, address: str) -> "Seat":
        server = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        return cls(0, size, address, (address, server.getsockname()[1]), server.detach())

    def of_follower(self, rank: int, address: str) -> "Seat":
        return replace(self, rank=rank, address=address, listener=None)
