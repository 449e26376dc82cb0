"""Jobs pickle, so a process pool can run them. Each process works on its own copy."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from walkers import make_jobs, report

if __name__ == "__main__":
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(job.run) for job in make_jobs()]
        report([future.result() for future in futures])
