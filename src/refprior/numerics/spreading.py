"""Tasks shared between processes or machines. Much of a task is Python, in which threads take turns."""

import collections
import contextlib
import functools
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeAlias

from refprior.errors import ComputationError, InputError, RefpriorError
from refprior.numerics.parallel import Item, Outcome, available_cores, serial_blas

Task: TypeAlias = Callable[[], Any]
Outcomes: TypeAlias = Generator[tuple[int, Any], None, None]
Submit: TypeAlias = Callable[[int], "futures.Future[Any]"]

_WAITING_ON_A_CLUSTER = 512
# Seconds of work that repay starting the workers, and that go into one task.
_FORKED, _STARTED, _REMOTE = (0.5, 0.05), (3.0, 0.3), (0.0, 1.0)
_inherited: list[Sequence[Task]] = []  # Filled only in a worker.


class UnsendableError(InputError):
    """A task holds something that can't be pickled."""


def spread(tasks: Sequence[Task], workers: int | None = None, executor: Any = None) -> Outcomes:
    """Each task's position and result, or the exception it raised, as it finishes.

    Closing the generator stops the work.

    Parameters
    ----------
    workers
        Local processes, one for each core by default; with one, the tasks run here.
    executor
        Any `concurrent.futures.Executor`, or a Dask client, in place of local processes.
    """
    if executor is not None:
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        if not hasattr(executor, "submit"):
            raise InputError(f"executor is {executor!r}; give a concurrent.futures executor or a Dask client")
        submit = functools.partial(_send, executor, tasks)
        return _gather(submit, collections.deque(range(len(tasks))), max(_WAITING_ON_A_CLUSTER, workers or 0))
    processes = min(workers or available_cores(), len(tasks))
    if processes <= 1 or multiprocessing.current_process().daemon:
        return ((position, _caught(task)) for position, task in enumerate(tasks))
    return _in_processes(tasks, processes)


def spread_map(
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[float], None] | None = None,
) -> list[Outcome]:
    """The function's value for each of many similar items, in order. The first failure is raised."""
    # The first runs alone, so that what the function keeps is computed once; the next shows the cost.
    done = _run(functools.partial(_mapped, function, items[:1]))
    start = time.thread_time()
    done += _run(functools.partial(_mapped, function, items[1:2]))
    cost, rest = max(time.thread_time() - start, 1e-6), items[2:]
    worth, task_seconds = _REMOTE if executor is not None else _FORKED if _can_fork() else _STARTED
    size = max(1, min(int(task_seconds / cost), math.ceil(len(rest) / 8)))
    tasks = [functools.partial(_mapped, function, rest[i : i + size]) for i in range(0, len(rest), size)]
    chunks: dict[int, list[Outcome]] = {}
    with contextlib.closing(spread(tasks, workers if cost * len(rest) > worth else 1, executor)) as outcomes:
        for position, outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            chunks[position] = outcome
            if progress:
                progress(len(chunks) / len(tasks))
    return [*done, *(value for position in range(len(tasks)) for value in chunks[position])]


def _mapped(function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    return [function(item) for item in items]


def _run(task: Task) -> Any:
    with serial_blas:
        return task()


def _caught(task: Task) -> Any:
    try:
        return _run(task)
    except (Exception, SystemExit) as error:
        return _as_failure(error)


def _as_failure(error: BaseException) -> Exception:
    """A task that calls `sys.exit` fails by itself."""
    return error if isinstance(error, Exception) else ComputationError(f"the work ended with {error!r}")


def _gather(submit: Submit, queue: collections.deque[int], most: int, own_pool: bool = False) -> Outcomes:
    """Take tasks from the queue, with at most ``most`` under way so that memory doesn't grow with them."""
    running: dict[futures.Future[Any], int] = {}
    try:
        while (queue and most) or running:
            if queue and len(running) < most:
                position = queue.popleft()
                try:
                    running[submit(position)] = position
                except Exception as error:
                    if own_pool and isinstance(error, futures.BrokenExecutor):
                        most = 0
                    yield position, error
            patience = 0 if queue and len(running) < most else None
            for future in futures.wait(running, patience, futures.FIRST_COMPLETED).done:
                yield running.pop(future), _outcome_of(future)
    finally:
        # Our own pools end by their lifeline, and Python 3.11's trips over a cancelled future then.
        for future in () if own_pool else running:
            future.cancel()


def _outcome_of(future: "futures.Future[Any]") -> Any:
    if future.cancelled():
        return ComputationError("the executor cancelled the work; check that its scheduler is still running")
    error = future.exception()
    if type(error).__name__ == "KilledWorker":
        return _died()
    return future.result() if error is None else _as_failure(error)


def _died() -> ComputationError:
    return ComputationError("the worker died each time it tried this; it may have run out of memory")


def _send(executor: Any, tasks: Sequence[Task], position: int) -> Any:
    if isinstance(executor, futures.ThreadPoolExecutor):
        return executor.submit(_run, tasks[position])
    import cloudpickle

    try:
        payload = cloudpickle.dumps(tasks[position])
    except RefpriorError:
        raise
    except (pickle.PicklingError, TypeError, ValueError, AttributeError) as error:
        raise UnsendableError(
            f"the model or prior can't be sent to another process ({error}); "
            "use a ThreadPoolExecutor, or none"
        ) from error
    return executor.submit(_receive, _version(), payload)


def _receive(version: str, payload: bytes) -> Any:
    if version != _version():
        raise InputError(f"a worker has refprior {_version()}, not {version}; install the same version there")
    return _run(pickle.loads(payload))  # Made by `_send`, never read from a file.


@functools.cache
def _version() -> str:
    from importlib.metadata import version

    return version("refprior")


def _in_processes(tasks: Sequence[Task], processes: int) -> Outcomes:
    """A dying process takes its pool with it, so what was under way is tried again, and finally alone."""
    queue, losses = collections.deque(range(len(tasks))), collections.Counter[int]()
    suspects: list[int] = []
    while queue or suspects:
        alone = not queue
        batch = collections.deque([suspects.pop()]) if alone else queue
        with _pool(tasks, 1 if alone else processes) as submit:
            for position, outcome in _gather(submit, batch, processes + 1, own_pool=True):
                if isinstance(outcome, UnsendableError):
                    yield position, _caught(tasks[position])
                elif not isinstance(outcome, futures.BrokenExecutor):
                    yield position, outcome
                elif alone:
                    yield position, _died()
                else:
                    losses[position] += 1
                    (queue if losses[position] == 1 else suspects).append(position)


@contextlib.contextmanager
def _pool(tasks: Sequence[Task], processes: int) -> Iterator[Submit]:
    """Workers that end when this block does, or this process."""
    watched, lifeline = multiprocessing.Pipe(duplex=False)
    pool: Any
    if _can_fork():
        # A fork starts at once, and hands over the tasks as they are.
        context = multiprocessing.get_context("fork")
        pool = futures.ProcessPoolExecutor(processes, context, _start_worker, (watched, lifeline, tasks))
        submit: Submit = functools.partial(pool.submit, _run_inherited)
        with warnings.catch_warnings():
            # Python counts the idle threads of numerical libraries, which the workers don't use.
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
            pool.submit(int)
    else:
        import loky  # Unlike the standard library's, its workers don't run the user's script again.

        pool = loky.ProcessPoolExecutor(processes, initializer=_start_worker, initargs=(watched, None, ()))
        submit = functools.partial(_send, pool, tasks)
    try:
        yield submit
        pool.shutdown()
    finally:
        lifeline.close()
        pool.shutdown()
        watched.close()


def _can_fork() -> bool:
    """Another thread, JAX's among them, could hold a lock at the fork."""
    return sys.platform == "linux" and threading.active_count() == 1 and "jax" not in sys.modules


def _start_worker(watched: Any, lifeline: Any, tasks: Sequence[Task]) -> None:
    def end_with_parent() -> None:
        with contextlib.suppress(OSError):
            watched.poll(None)
        os._exit(1)

    if lifeline is not None:
        lifeline.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    _inherited.append(tasks)


def _run_inherited(position: int) -> Any:
    return _run(_inherited[-1][position])
