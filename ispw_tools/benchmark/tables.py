"""The results as tables, for the terminal, Markdown, LaTeX and the page."""

import re
import shutil
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass

from ispw_tools.benchmark.intervals import Estimate
from ispw_tools.benchmark.protocols import METRICS
from ispw_tools.benchmark.results import Results

_NOTHING = "–"
_COSTS = {"parameters": ("Parameters (M)", 1e6), "flops": ("GFLOPs", 1e9), "time_ms": ("Time (ms)", 1)}
_ANGULAR = ("Mean", "Median", "Trimean", "Best 25%", "Worst 25%")


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    bold: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    """Each starts with its name."""
    note: str = ""
    published: bool = False


def tables_of(results: Results) -> Iterator[Table]:
    """The scores first. Published scores never share a table with measured ones."""
    entries = results.entries
    measured = [metric for metric in METRICS if any(metric in entry.scores for entry in entries)]
    header = [METRICS[metric].title for metric in measured]
    if entries:
        best = {metric: _best(metric, [entry.scores for entry in entries]) for metric in measured}
        rows = [
            [Cell(entry.name), *(_score(m, entry.scores.get(m), best[m]) for m in measured)]
            for entry in entries
        ]
        yield Table(results.title, ["Method", *header], rows, results.statement)
    if results.differences:
        rows = [
            [Cell(f"{pair.first} − {pair.second}"), *(_difference(m, pair.scores.get(m)) for m in measured)]
            for pair in results.differences
        ]
        starred = any(cell.interval for row in rows for cell in row) * "* The 95% interval excludes zero."
        yield Table("Paired differences", ["Methods", *header], rows, starred)
    if rows := [[Cell(e.name), *(Cell(f"{angle:.2f}") for angle in e.angular)] for e in entries if e.angular]:
        yield Table("Angular error of the illuminant, in degrees", ["Method", *_ANGULAR], rows)
    if costs := {entry.name: asdict(entry.cost) for entry in entries if entry.cost.parameters is not None}:
        devices = " and ".join(sorted({cost["device"] for cost in costs.values()}))
        note = f"A multiply-add is two FLOPs. Time is the median on {devices}, without reading files."
        yield Table("Cost of one sample", *_plain(costs), note)
    for table in results.published:
        note = f"Source: {table.source}. Not measured here, and comparable only within this table."
        yield Table(f"Published: {table.title}", *_plain(table.scores), note, published=True)


def _best(metric: str, entries: list[dict[str, Estimate]]) -> float | None:
    means = [scores[metric].mean for scores in entries if metric in scores]
    return None if len(means) < 2 else max(means) if METRICS[metric].higher_is_better else min(means)


def _score(metric: str, score: Estimate | None, best: float | None, sign: str = "") -> Cell:
    if score is None:
        return Cell(_NOTHING)
    form = f"{sign}.{METRICS[metric].decimals}f"
    interval = "" if score.low is None else f"[{score.low:{form}}, {score.high:{form}}]"
    return Cell(f"{score.mean:{form}}", interval, score.mean == best)


def _difference(metric: str, score: Estimate | None) -> Cell:
    cell = _score(metric, score, None, "+")
    return Cell(f"{cell.text}*", cell.interval) if score and score.excludes_zero else cell


def _plain(methods: Mapping[str, Mapping[str, float | None]]) -> tuple[list[str], list[list[Cell]]]:
    """The header and rows of numbers that have no intervals. Scores keep the digits that they came with."""
    keys = [key for key in (*METRICS, *_COSTS) if any(row.get(key) is not None for row in methods.values())]

    def cell(key: str, value: float | None) -> Cell:
        if value is None:
            return Cell(_NOTHING)
        if key in _COSTS:
            scaled = value / _COSTS[key][1]
            return Cell(f"{scaled:,.1f}" if key == "time_ms" else f"{scaled:,.{3 if scaled < 1 else 2}f}")
        decimals = max(len(str(row.get(key, "")).partition(".")[2]) for row in methods.values())
        return Cell(f"{value:.{decimals}f}")

    header = ["Method", *(_COSTS[key][0] if key in _COSTS else METRICS[key].title for key in keys)]
    return header, [[Cell(name), *(cell(key, row.get(key)) for key in keys)] for name, row in methods.items()]


def as_text(results: Results, width: int | None = None) -> str:
    """For a terminal, by default of this one's width. Each interval is under its score."""
    width = width or shutil.get_terminal_size((125, 0)).columns
    blocks = []
    for table in tables_of(results):
        lines = [table.header]
        for row in table.rows:
            lines += filter(any, ([cell.text for cell in row], [cell.interval for cell in row]))
        names, *columns = zip(*lines, strict=True)
        start = [name.ljust(max(map(len, names))) for name in names]
        grids = [start]
        for column in columns:
            cells = [cell.rjust(2 + max(map(len, column))) for cell in column]
            if grids[-1] != start and len(grids[-1][0] + cells[0]) > width:
                grids.append(start)  # the columns that do not fit go underneath
            grids[-1] = [line + cell for line, cell in zip(grids[-1], cells, strict=True)]
        rule = "-" * max(len(grid[0]) for grid in grids)
        body = [line for header, *rest in grids for line in (rule, header, rule, *rest)]
        blocks.append([table.title, *body, rule, *textwrap.wrap(table.note, min(width, 100))])
    return _joined(blocks)


def as_markdown(results: Results) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))

    blocks = []
    for table in tables_of(results):
        rows = [_cells(row, plain, "**{}**", "{} {}") for row in table.rows]
        rule = [":--", *["--:"] * (len(table.header) - 1)]
        grid = [f"| {' | '.join(row)} |" for row in (table.header, rule, *rows)]
        blocks += [[f"**{plain(table.title)}**"], grid, [plain(table.note)]]
    return _joined(blocks)


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "*": "{*}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
    | {"Δ": r"$\Delta$", "σ": r"$\sigma$", "×": r"$\times$", "°": r"$^\circ$", "−": "$-$", "–": "--"}
)


def as_latex(results: Results) -> str:
    """Floats that need only the booktabs package."""

    def plain(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX)

    blocks = [[r"% \usepackage{booktabs}"]]
    for table in tables_of(results):
        lines = []
        for row in table.rows:
            lines.append(_cells(row, plain, r"\textbf{{{}}}", "{}"))
            if any(cell.interval for cell in row):
                lines.append([cell.interval and rf"{{\scriptsize ${cell.interval}$}}" for cell in row])
        blocks.append(
            [
                r"\begin{table*}",
                r"\centering\small",
                rf"\caption{{{plain(f'{table.title}. {table.note}')}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
                r"\toprule",
                " & ".join(map(plain, table.header)) + r" \\",
                r"\midrule",
                *(" & ".join(line) + r" \\" for line in lines),
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table*}",
            ]
        )
    return _joined(blocks)


def _cells(row: list[Cell], plain: Callable[[str], str], bold: str, with_interval: str) -> list[str]:
    texts = [bold.format(plain(cell.text)) if cell.bold else plain(cell.text) for cell in row]
    return [with_interval.format(text, cell.interval).strip() for text, cell in zip(texts, row, strict=True)]


def _joined(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks if any(block)) + "\n"
