"""A bar for calls that take long. Only the outermost call shows one."""

import contextlib
import contextvars
import dataclasses
import sys
import threading
import time
from collections.abc import Collection, Iterator

_DELAY, _REFRESH = 2.0, 0.2  # seconds
_inside = contextvars.ContextVar("inside", default=False)


@dataclasses.dataclass
class Count:
    total: int | None = None
    done: int = 0

    def each[Item](self, items: Collection[Item]) -> Iterator[Item]:
        """Each item is added to the total now, and is done when the next is asked for."""
        self.total = (self.total or 0) + len(items)
        for item in items:
            yield item
            self.done += 1


@contextlib.contextmanager
def counting(unit: str, total: int | None = None, wanted: bool | None = None) -> Iterator[Count]:
    """A progress bar. By default it waits two seconds, and appears only where a person can be watching."""
    count, shown = Count(total), not _inside.get() and (_is_watched() if wanted is None else wanted)
    with contextlib.ExitStack() as ending:
        ending.callback(_inside.reset, _inside.set(True))
        if shown:  # from a thread, so that it appears and keeps time during a long step
            over = threading.Event()
            thread = threading.Thread(target=_show, args=(count, unit, 0 if wanted else _DELAY, over), daemon=True)
            thread.start()
            ending.callback(thread.join)
            ending.callback(over.set)
        yield count


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


def _show(count: Count, unit: str, delay: float, over: threading.Event) -> None:
    began = time.time()
    if delay and over.wait(delay):
        return
    from tqdm import tqdm

    with tqdm(desc="jaxlik", total=count.total, unit=f" {unit}", smoothing=0) as bar:
        bar.start_t, ended = began, False
        while not ended:
            ended = over.wait(_REFRESH)
            bar.total, bar.n = count.total, count.done
            bar.refresh()
