"""Serves the model folder in argv[1] from two replicas on port argv[2], until its input closes."""

import sys

import ray
from ray import serve

from inlaid.server import Settings
from inlaid.server.replicas import deployment

folder, port, temporary = sys.argv[1:]
# With the accelerators stated, Ray does not ask a cloud's metadata service about them.
ray.init("local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, _temp_dir=temporary)
try:
    serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
    serve.run(deployment(folder, Settings(name="tiny", api_keys=["key"]), num_replicas=2))
    print("serving", flush=True)
    sys.stdin.read()
finally:
    serve.shutdown()
    ray.shutdown()
