"""Timing a piece of work, with its peak memory, in a process of its own."""

import multiprocessing
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Work = Callable[[], object]  # What is timed. A function that returns one does its setting up outside that time.
_ENOUGH_SECONDS = 3.0  # Quick work is repeated for this long, since one try on a shared machine says little.


@dataclass(frozen=True)
class Measurement:
    seconds: float
    gigabytes: float  # The whole process's peak resident memory, imports and inputs included.


def quickest(tries: Iterable[Measurement]) -> Measurement:
    return min(tries, key=lambda measurement: measurement.seconds)


def best_time(work: Work) -> float:
    """The quickest of as many repeats as fit in a few seconds."""
    times: list[float] = []
    while sum(times) < _ENOUGH_SECONDS:
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def measure(prepare: Callable[..., Work], *arguments: Any) -> Measurement:
    """Time the work that `prepare(*arguments)` returns, in a new process."""
    return in_a_new_process(_measure_here, prepare, arguments)


def in_a_new_process(measuring: Callable[..., Measurement], *arguments: Any) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measuring, *arguments).result()


def _measure_here(prepare: Callable[..., Work], arguments: tuple[Any, ...]) -> Measurement:
    work = prepare(*arguments)
    seconds = best_time(work)
    return Measurement(seconds, peak_gigabytes())


def peak_gigabytes() -> float:
    """The peak memory of this process, or of its largest child."""
    import resource  # Windows has none, and gpu_checks.py must start there.

    # For this process itself, getrusage would carry over its parent's peak.
    own = peak_in_status(Path("/proc/self/status").read_text())
    of_children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    return max(own, of_children)


def peak_in_status(text: str) -> float:
    """The peak memory in gigabytes, from a text that ends with a process's /proc/PID/status."""
    kilobytes = int(text.rpartition("VmHWM:")[2].split()[0])
    return kilobytes * 1024 / 1e9


def matmul_peak(dtype: torch.dtype) -> float:
    """Multiply-adds a second of a large product, by the quicker of torch's BLAS and its oneDNN convolution."""
    left, right = torch.randn(2, 2048, 2048).to(dtype)
    image = left.view(1, 32, 64, 2048).permute(0, 3, 1, 2)
    as_a_product = best_time(lambda: left @ right)
    as_a_convolution = best_time(lambda: torch.nn.functional.conv2d(image, right[..., None, None]))
    return 2048**3 / min(as_a_product, as_a_convolution)


class Table:
    """Prints each stage as it is measured."""

    def __init__(self) -> None:
        self.peaks = {torch.float32: matmul_peak(torch.float32)}
        if torch.cpu._is_avx512_bf16_supported():
            self.peaks[torch.bfloat16] = matmul_peak(torch.bfloat16)

        peaks = ", ".join(f"{peak / 1e9:.0f} in {dtype}" for dtype, peak in self.peaks.items())
        capability = torch.backends.cpu.get_cpu_capability()
        print(f"{torch.get_num_threads()} threads, {capability}, torch {torch.__version__}")
        print(f"Matrix-multiply peak, in 10⁹ multiply-adds a second: {peaks}\n")
        print(f"{'stage':<46}{'seconds':>9}{'GB':>6}{'of peak':>9}{'speed-up':>10}  baseline", flush=True)

    def row(
        self,
        stage: str,
        ours: Measurement,
        baseline: tuple[str, Measurement] | None = None,
        multiply_adds: float = 0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`baseline` comes with its name. `multiply_adds` is the arithmetic that unida's way cannot avoid."""
        share = f"{multiply_adds / ours.seconds / self.peaks[dtype]:.0%}" if multiply_adds else "-"
        against = ""
        if baseline:
            name, theirs = baseline
            speed_up = theirs.seconds / ours.seconds
            against = f"{speed_up:>9.1f}×  {name}: {theirs.seconds:.3g} s, {theirs.gigabytes:.1f} GB"
        print(f"{stage:<46}{ours.seconds:>9.3g}{ours.gigabytes:>6.1f}{share:>9}{against}", flush=True)


def count_multiply_adds(work: Work) -> float:
    """The multiply-adds in the matrix products and convolutions that torch runs for `work`."""
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 2
