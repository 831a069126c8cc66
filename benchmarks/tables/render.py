"""One table as Markdown, LaTeX and JSON, and the notes that tables share."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from tabulate import tabulate

from benchmarks.profile import Profile
from benchmarks.runs.result import NOT_RUN, RunResult
from benchmarks.tables.measurements import Failure, MeanMetrics
from ffs_mmdet.utils.files import write_json

type Cells = dict[str, str]  # one row's text, by column header

# A row's cell of this name is the heading of the subtable that it belongs to.
SECTION = "Section"
MEAN_INTERVALS_NOTE = (
    "Measured, in percent: the mean over seeds, of the value and of each end of its 95% bootstrap "
    "interval over images."
)
DEMO_NOTE = "These runs use generated shapes, and say nothing about the methods' merit."
REHEARSAL_NOTE = "A rehearsal: a few training steps on a few images. No value here is a result."


def describe_tuning_split(results: Iterable[RunResult]) -> list[str]:
    """Return a note on the images that a table uses, if some are reserved for tuning."""
    plans = [result.plan["test"] for result in results]
    if not (sources := dict.fromkeys(source for plan in plans for source in plan["divided"])):
        return []
    verb = "Uses only" if plans[0]["tuning"] else "Excludes"
    return [f"{verb} the tuning third of {' and '.join(sources)}."]


def extract_constant_columns(
    cells: Sequence[Cells], headers: Iterable[str]
) -> tuple[list[Cells], list[str]]:
    """Remove those of `headers` that have one value in all rows, and return a note of them."""
    values = {header: {row[header] for row in cells if header in row} for header in headers}
    constants = {header: texts.pop() for header, texts in values.items() if len(texts) == 1}
    narrowed = [{key: row[key] for key in row if key not in constants} for row in cells]
    text = "; ".join(f"{header}: {text}" for header, text in constants.items() if text != "-")
    return narrowed, [escape_markdown(f"In every measured row, {text}.")] if text else []


def describe_set_caveats(results: Iterable[RunResult], set_count: int | None = None) -> list[str]:
    """Return a note for each of the first `set_count` outlier sets whose `split` has a caveat."""
    notes = (
        escape_markdown(f"Outliers of {file.metadata.data}: {file.metadata.split}.")
        for result in results
        if not result.error
        for file in result.detections.outliers[:set_count]
        # The format is SELECTION[; CAVEAT].
        if ";" in file.metadata.split
    )
    return list(dict.fromkeys(notes))


def to_rounded_json(data: object) -> object:
    """Round to five digits, so that another machine's last bits do not change a file."""
    match data:
        case Failure() | MeanMetrics():
            return to_rounded_json(data.to_dict())
        case dict():
            return {key: to_rounded_json(value) for key, value in data.items()}
        case list() | tuple():
            return list(map(to_rounded_json, data))
        case float():
            # Adding 0.0 turns -0.0 into 0.0.
            return float(f"{round(data, 9):.5g}") + 0.0
    return data


def escape_markdown(text: str) -> str:
    """An underscore inside a word needs no escape."""
    return re.sub(
        r"([\\`*|<>&$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[]))", r"\\\1", " ".join(text.split())
    )


def write_table(
    profile: Profile,
    target: str,
    *,
    title: str,
    cells: Sequence[Cells],
    notes: Sequence[str],
    data: Mapping[str, object],
) -> None:
    if not profile.real_setups:
        notes = [*notes, DEMO_NOTE]
    cells = cells or [{"Method": NOT_RUN}]
    if profile.rehearsal:
        notes = [REHEARSAL_NOTE, *notes]
        # In every row, so that the mark survives copying and LaTeX.
        cells = [{"Status": "REHEARSAL", **row} for row in cells]
    sections: dict[str, list[Cells]] = {}
    for row in map(dict, cells):
        sections.setdefault(row.pop(SECTION, ""), []).append(row)
    markdown = "\n\n".join(itertools.starmap(_format_markdown, sections.items()))
    latex = "\n\n".join(itertools.starmap(_format_latex, sections.items()))
    content = to_rounded_json({"profile": profile.profile, **data})
    write_json(profile.results / f"{target}.json", content)
    page = "\n\n".join([f"# {title} ({profile.profile})", markdown, "\n".join(notes)])
    (profile.results / f"{target}.md").write_text(f"{page}\n", encoding="utf-8")
    comments = "".join(f"% {line}\n" for line in (title, *notes))
    (profile.results / f"{target}.tex").write_text(f"{comments}{latex}\n", encoding="utf-8")


def _format_markdown(heading: str, cells: Sequence[Cells]) -> str:
    escaped = [{header: escape_markdown(text) for header, text in row.items()} for row in cells]
    table = tabulate(escaped, "keys", "github", missingval="-", disable_numparse=True)
    return f"## {escape_markdown(heading)}\n\n{table}" if heading else table


def _format_latex(heading: str, cells: Sequence[Cells]) -> str:
    table = tabulate(cells, "keys", "latex_booktabs", missingval="-", disable_numparse=True)
    # After \\, LaTeX would read a row's leading bracket as a length.
    table = re.sub(r"(?m)^ \[", " {[}", table).replace("|", r"\textbar{}").replace("±", r"$\pm$")
    return f"% {' '.join(heading.split())}\n{table}" if heading else table
