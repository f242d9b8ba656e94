"""Keeps Ray Serve's own port in each replica off the network, when Ray itself is on loopback."""

from typing import Any

import ray
from ray._common.network_utils import build_address, is_localhost
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica


def confine_replica() -> None:
    """For a deployment's constructor. Just after it, Serve listens on every address, and has no setting for that."""
    address = ray.util.get_node_ip_address()

    def listen(server: Any, _everywhere: str) -> Any:
        return add_port_to_grpc_server(server, build_address(address, 0))

    if is_localhost(address):
        replica.add_port_to_grpc_server = listen
