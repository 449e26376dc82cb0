"""A serial `run()` while there is no other job, which is the usual case.

Filing a task in the ledger takes longer than many a job does. So such a task stays out of it,
unless it fails, or another job or the end of the process must know of it.
"""

from pyvtable.jobs.ledger import Ledger
from pyvtable.jobs.task import Task


class Solo:
    def __init__(self, ledger: Ledger) -> None:
        self.task: Task | None = None
        self._ledger = ledger

    def begin(self, task: Task) -> bool:
        ledger = self._ledger
        with ledger.lock:
            if not (self.task or ledger.pending or ledger.failed):
                self.task = task
            return self.task is task

    def end(self, task: Task) -> bool:
        """False if it has gone into the ledger."""
        with self._ledger.lock:
            if self.task is not task or task.native.has_failed:
                self.hand_in(task)
                return False
            self.task = None
            return True

    def hand_in(self, task: Task | None) -> None:
        """Files it, if it is the one. Ctrl-C may cut this short, and the next call then goes on."""
        with self._ledger.lock:
            if task is None or self.task is not task:
                return
            if task.id not in self._ledger.pending and task.plan is not None:
                task.extent.include(task.plan.own_extent)
                self._ledger.enter(task, (), is_opaque=False)
            task.plan = self.task = None
