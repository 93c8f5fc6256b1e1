"""Draws docs/speed.png from the ratios that stand in bold in the tables of docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
HEADLINE = re.compile(r"^\| (.+?) \|.*\*\*([\d.,]+) \N{MULTIPLICATION SIGN} (.+?)\*\*", re.MULTILINE)

if __name__ == "__main__":
    jobs, ratios, peers = zip(*HEADLINE.findall((DOCS / "benchmarks.md").read_text("utf-8")), strict=True)
    figure = Figure((8, 0.9 + 0.3 * len(jobs)), dpi=120, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(jobs, [float(ratio.replace(",", "")) - 1 for ratio in ratios], left=1, height=0.65)
    labels = [f"{ratio} \N{MULTIPLICATION SIGN} {peer}" for ratio, peer in zip(ratios, peers, strict=True)]
    axes.bar_label(bars, labels, padding=4)
    axes.set(xscale="log", xlim=(1, 2000), xlabel="times as fast, warm, on two CPU cores")
    axes.set_xticks([1, 10, 100], ["1", "10", "100"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png")
