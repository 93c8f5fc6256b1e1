"""How near the standard workloads come to one core's float64 peak.

The peak is measured with independent multiply-adds. A workload's operations are counted in the compiled loop that
gives the value, gradient and Hessian; its time is that of the whole call, from arrays to standard errors.
"""

import re
import time
import warnings
from collections import Counter
from unittest import mock

import numpy as np
from workloads import WORKLOADS, timed

import jaxlik as jl
from jaxlik._kernel.functions.elementary import fma
from jaxlik._kernel.ir.graph import Graph, Loop, convert, lift, new_graph, node, variable
from jaxlik._kernel.ir.operations import FLOAT, INT
from jaxlik._kernel.runtime import cpu

CHAINS, TURNS = 12, 20_000_000  # enough to hide a multiply-add's latency, and few enough for the registers
FLOPS = {"fadd": 1, "fsub": 1, "fmul": 1, "fdiv": 1, "fma": 2}


def peak():
    with new_graph():
        turns, factor = (node("field", (), FLOAT, i) for i in range(2))
        carries = [variable(FLOAT) for _ in range(CHAINS)]
        starts, steps = [lift(i, FLOAT) for i in range(CHAINS)], [fma(x, factor, factor) for x in carries]
        ends = Loop("scan", variable(INT), carries, starts, steps).states(convert(turns, INT))
        kernel = cpu.CpuKernel(Graph([turns, factor], ends, 0, convert(turns, INT)), cpu.simd_width())
    seconds = timed(lambda: kernel([np.array([TURNS]), 0.5], []), clock=time.process_time)[1]
    return 2 * CHAINS * TURNS * cpu.simd_width() / seconds


def operations_per_row(source):
    """Of the first loop over rows inside the solver's loop."""
    solver = source[source.index("define internal void @tile") :].partition("\nwhile")[2]
    body = re.search(r"^rows\d+\.body:$(.*?)^br ", solver, re.DOTALL | re.MULTILINE)[1]
    return Counter(re.findall(r"(?:= |@llvm\.)(" + "|".join(FLOPS) + r")\b", body))


if __name__ == "__main__":
    warnings.simplefilter("ignore", jl.FitWarning)
    most = peak()
    print(f"peak: {most / 1e9:.1f} GFLOP/s on one core")
    for name in ("weibull", "student", "garch"):
        workload = WORKLOADS[name]
        model = jl.Model(workload.loglik, workload.params)
        data = workload.simulate(np.random.default_rng(0), workload.series, workload.rows)
        with mock.patch.object(cpu, "optimised", wraps=cpu.optimised) as optimised:
            _, seconds, fits = timed(lambda model=model, data=data: model.fit_many(*data), clock=time.process_time)
        counts, passes = operations_per_row(optimised.call_args_list[0].args[0]), fits.iterations + 1
        flops = sum(FLOPS[op] * count for op, count in counts.items())
        rate = flops * workload.rows * passes.sum() / seconds
        busy = passes.mean() / passes.reshape(-1, cpu.simd_width()).max(axis=1).mean()
        print(
            f"{name}: {flops} operations per row, of which {counts['fdiv']} divide; {passes.mean():.1f} passes; "
            f"lanes busy {busy:.0%}; {rate / 1e9:.1f} GFLOP/s, {rate / most:.0%} of the peak"
        )
