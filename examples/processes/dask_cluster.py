"""Jobs pickle, so a Dask cluster can run them. Each worker works on its own copy."""

from typing import Any

from distributed import Client, LocalCluster
from walkers import make_jobs, report

from pyvtable import Job

if __name__ == "__main__":
    options: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": None}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster) as client:
        parts: Any = client.gather(client.map(Job.run, make_jobs()))
        report(parts)
