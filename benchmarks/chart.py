"""Draw the README's chart from the figures in docs/performance.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# The label of each bar, and the start of its row on the page.
HEADLINES = {
    "PCA, 2M × 128 float32": "2M × 128 float32, k=16",
    "PCA, 400k × 768 float32": "400k × 768 float32, k=64",
    "PCA, 400k × 768 uint8": "the same in uint8",
    "PCA, 4 GB file": "4 GB file",
    "PCA, 10,000 × 20,000": "10,000 × 20,000 float32",
    "PCA, sparse 200,000 × 2,000": "CSR 200,000 × 2,000",
    "Eigenpairs of 3 × 3 matrices": "3 × 3 |",
    "Top 10 eigenpairs, 4000 × 4000": "10 of a dense 4000",
    "Lasso path, 500 × 20,000": "Path, 500 × 20,000",
    "Lasso path, 100,000 × 500": "Path, 100,000 × 500",
    "Ridge by leave-one-out": "`RidgeCV`",
    "Stepwise selection": "Stepwise",
    "Best subset of 40 columns": "Best subset of every size, 40",
    "Isomap, 8,000 points": "Exact Isomap, swiss roll",
}  # fmt: skip


def ratio(page, start):
    """The first column headed "Ratio", in the first row that starts so."""
    column = None
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        column = next((i for i, cell in enumerate(cells) if cell.startswith("Ratio")), column)
        if line.startswith(f"| {start}"):
            return cells[column]
    raise KeyError(start)


def main():
    page = (DOCS / "performance.md").read_text("utf-8")
    ratios = [ratio(page, start) for start in HEADLINES.values()]
    figure = Figure((7.5, 4.2), layout="constrained")
    ax = figure.subplots()
    lengths = [float(text.replace(",", "")) - 1 for text in ratios]
    bars = ax.barh(list(HEADLINES), lengths, left=1, color="#31688e")
    ax.bar_label(bars, [f"{text}×" for text in ratios], padding=3)
    ax.set(xscale="log", xlim=(1, 2 * max(lengths)), xlabel="times as fast as the fastest peer")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "ratios.png", dpi=100)


if __name__ == "__main__":
    main()
