"""Run as a program: a Ray cluster of two nodes on loopback, until its input closes. Prints the cluster's address.

Ray's dashboard process probes cloud metadata addresses and reports home even with usage statistics off, and no option
keeps it from starting. So it is taken out here.
"""

import os
import secrets
import sys

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
LOOPBACK |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex()}

if __name__ == "__main__":
    os.environ.update(LOOPBACK)
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    Node.start_api_server = lambda *arguments, **options: None
    node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False, "no_monitor": True})
    cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
