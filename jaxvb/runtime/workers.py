"""Running independent tasks in this process, in local worker processes or on a Dask cluster."""

import concurrent.futures
import itertools
import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, TypeVar

from jaxvb.errors import InputError, JaxvbError, check_limit

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_WORKERS = 256
CONNECT_TIMEOUT_S = 3.0
NO_WORKER_TIMEOUT_S = 60.0
_RESUME = "then repeat the command, which keeps the finished work"


class _Pool(Protocol):
    def submit(self, task: Any) -> Any: ...

    def slots(self) -> int:
        """How many tasks to keep submitted: enough to leave no worker idle, and few enough to bound memory."""

    def finished(self, futures: list[Any]) -> Iterable[Any]:
        """Wait for at least one of `futures`."""


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    *,
    workers: int = 1,
    scheduler: str | None = None,
    threads: int = 1,
) -> Generator[tuple[int, Result], None, None]:
    """Yield `(index, function(task))` for each task, as they finish.

    They run on the Dask cluster at `scheduler`, or else in `workers` local processes, or, with one worker, on
    `threads` threads of this process. `function` travels to each worker once, so bind shared data to it. The
    tasks of a worker that dies run again elsewhere; an exception in a task is raised here.
    """
    check_workers(workers, scheduler)
    if workers == 1 and scheduler is None and threads == 1:
        yield from enumerate(map(function, tasks))
        return
    local = workers == 1 and scheduler is None
    with _thread_pool(function, threads) if local else _dask_pool(function, workers, scheduler) as pool:
        waiting = enumerate(tasks)
        running: dict[Any, int] = {}
        while True:
            for index, task in itertools.islice(waiting, max(0, pool.slots() - len(running))):
                running[pool.submit(task)] = index
            if not running:
                return
            for future in pool.finished(list(running)):
                yield running.pop(future), future.result()


def check_workers(workers: int, scheduler: str | None) -> None:
    """Refuse a request for workers that cannot be met. Call it before any slow preparation."""
    if isinstance(workers, bool) or not isinstance(workers, int) or workers < 1:
        raise InputError(f"workers has the value {workers!r}; it must be a whole number, 1 or more.")
    check_limit("workers", workers, MAX_WORKERS, "start a Dask cluster and give its scheduler")
    if scheduler is not None and workers != 1:
        raise InputError(
            f"workers is {workers}, but a cluster's size is set where it is started; give either, not both."
        )
    if workers == 1 and scheduler is None:
        return
    try:
        import distributed
    except ImportError:
        raise InputError("Workers need Dask; install it with: pip install 'dask[distributed]'") from None
    if scheduler is not None:
        try:
            distributed.comm.get_address_host_port(scheduler)
        except ValueError as error:
            raise InputError(f"scheduler is '{scheduler}' ({error}); write it as tcp://HOST:8786.") from None


class _Threads:
    def __init__(self, function: Callable[[Any], Any], threads: int) -> None:
        self.function, self.threads = function, threads
        self.executor = concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="jaxvb-task")

    def submit(self, task: Any) -> Any:
        return self.executor.submit(self.function, task)

    def slots(self) -> int:
        return 2 * self.threads

    def finished(self, futures: list[Any]) -> Iterable[Any]:
        return concurrent.futures.wait(futures, return_when="FIRST_COMPLETED").done


@contextmanager
def _thread_pool(function: Callable[[Any], Any], threads: int) -> Iterator[_Pool]:
    pool = _Threads(function, threads)
    try:
        yield pool
    finally:
        pool.executor.shutdown(cancel_futures=True)


def _call(function: Callable[[Any], Any], pickled_task: bytes) -> Any:
    import cloudpickle

    return function(cloudpickle.loads(pickled_task))


class _Cluster:
    """Everything travels as bytes, since Dask would look inside tuples and take strings for its own keys."""

    def __init__(self, function: Callable[[Any], Any], client: Any) -> None:
        import cloudpickle

        self.client, self.dumps = client, cloudpickle.dumps
        # As a task and not as scattered data, so that it is rebuilt if its worker dies.
        self.function = client.submit(cloudpickle.loads, self.dumps(function), pure=False)

    def submit(self, task: Any) -> Any:
        return self.client.submit(_call, self.function, self.dumps(task), pure=False)

    def _threads(self) -> int:
        return sum(self.client.nthreads().values())

    def slots(self) -> int:
        return 3 * self._threads() + 4

    def _running_workers(self) -> int:
        """A worker that is short of memory pauses, and stays on the scheduler's list."""
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running))

    def finished(self, futures: list[Any]) -> Iterable[Any]:
        import distributed

        staffed_at = time.monotonic()
        while True:
            try:
                with self.client.as_current():
                    return distributed.wait(futures, timeout=1, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                if self._running_workers():
                    staffed_at = time.monotonic()
            if time.monotonic() - staffed_at > NO_WORKER_TIMEOUT_S:
                if self._threads():
                    raise JaxvbError(
                        f"Every Dask worker has been paused for {NO_WORKER_TIMEOUT_S:g} s, for lack of memory. "
                        f"Restart them with a higher --memory-limit or fewer --nthreads, {_RESUME}."
                    )
                raise JaxvbError(
                    f"The Dask scheduler has had no worker for {NO_WORKER_TIMEOUT_S:g} s. Start some with "
                    f"'dask worker {self.client.scheduler.address}', {_RESUME}."
                )


@contextmanager
def _dask_pool(function: Callable[[Any], Any], workers: int, scheduler: str | None) -> Iterator[_Pool]:
    import dask
    import distributed
    from distributed.comm import CommClosedError

    with ExitStack() as stack:
        # The client logs a traceback for a lost connection, which is reported below in plain words.
        logger = logging.getLogger("distributed.client")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": CONNECT_TIMEOUT_S * 3}))
        address = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,  # a heartbeat cut short by the shutdown logs a traceback
                env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # the workers may share a GPU
            )
        )
        try:
            client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except OSError as error:
            raise InputError(
                f"No Dask scheduler answers at '{scheduler}' ({error}). Check the address, which looks like "
                "tcp://HOST:8786, and that 'dask scheduler' is running there."
            ) from None
        stack.enter_context(client)
        try:
            yield _Cluster(function, client)
        except distributed.KilledWorker:
            raise JaxvbError(
                f"One task killed every worker that tried it, most likely for lack of memory. Use fewer "
                f"workers on each machine, {_RESUME}."
            ) from None
        except (CommClosedError, concurrent.futures.CancelledError):
            raise JaxvbError(f"The connection to the Dask scheduler was lost. Restart it, {_RESUME}.") from None
