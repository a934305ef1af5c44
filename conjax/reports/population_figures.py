"""The figure of many systems. `table` is a `PairwiseAlignment`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from conjax.reports.alignment_figures import COLOR_COUNT, PathLike, create_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_VERDICT_SYMBOLS = {"conjugate": "=", "different": "≠", "inconclusive": "?"}
# Groups beyond the colour cycle get another marker.
_MARKERS = "osD^v<>P"
# The largest numbers of systems for which the figure has space for scores, for verdicts, and for names.
_MAX_COUNT_WITH_SCORES = 12
_MAX_COUNT_WITH_VERDICTS = 24
_MAX_COUNT_WITH_NAMES = 50
_LEGEND_ROW_COUNT = 30
# The height of the figure in inches grows with the number of systems.
_MIN_HEIGHT = 4
_HEIGHT_PER_SYSTEM = 0.25
_MAX_HEIGHT = 9.0
# The colour scale reaches at least this score, so that small differences between matches look small.
_MIN_COLOR_LIMIT = 0.3
# The height of the group markers, as a fraction of the heat map: just above its top edge.
_GROUP_MARKER_HEIGHT = 1.015


def draw_population(table: Any, labels: Sequence[Any] | None, path: PathLike | None) -> "Figure":
    """Draws a clustered heat map of the scores beside their embedding in a plane.

    Args:
        table: The pairwise alignments.
        labels: The group of each system, which sets its colour, or None.
        path: If given, the image file to write.

    Returns:
        The figure.
    """
    height = min(_MAX_HEIGHT, _MIN_HEIGHT + _HEIGHT_PER_SYSTEM * len(table.names))
    figure = create_figure(2 * height + 1, height)
    score_axes, embedding_axes = figure.subplots(1, 2, width_ratios=(1.25, 1))
    _draw_scores(score_axes, table)
    if labels is None:
        _draw_named_points(embedding_axes, table)
    else:
        _draw_groups(score_axes, embedding_axes, table, np.array([str(label) for label in labels]))

    embedding_axes.set_title("Embedding: distances approximate the scores")
    embedding_axes.set_aspect("equal", adjustable="datalim")
    embedding_axes.margins(0.15)
    save_figure(figure, path)
    return figure


def _get_group_style(group_index: int) -> dict[str, Any]:
    cycle_index, color_index = divmod(group_index, COLOR_COUNT)
    return {"color": f"C{color_index}", "marker": _MARKERS[cycle_index % len(_MARKERS)], "linestyle": ""}


def _draw_named_points(axes: "Axes", table: Any) -> None:
    axes.plot(*table.embedding.T, alpha=0.8, **_get_group_style(0))
    if len(table.names) <= _MAX_COUNT_WITH_VERDICTS:
        for name, point in zip(table.names, table.embedding, strict=True):
            axes.annotate(name, point, (4, 4), textcoords="offset points", size="small", parse_math=False)


def _draw_groups(score_axes: "Axes", embedding_axes: "Axes", table: Any, labels: np.ndarray) -> None:
    """Draws each group's points in the embedding, and marks its columns above the heat map."""
    group_names = list(dict.fromkeys(labels))
    legend_handles = []
    for group_index, name in enumerate(group_names):
        style = _get_group_style(group_index)
        legend_handles += embedding_axes.plot(*table.embedding[labels == name].T, alpha=0.8, **style)
        columns = np.flatnonzero(labels[table.order] == name)
        heights = np.full(len(columns), _GROUP_MARKER_HEIGHT)
        transform = score_axes.get_xaxis_transform()
        score_axes.plot(columns, heights, transform=transform, clip_on=False, markersize=4, **style)

    column_count = 1 + len(group_names) // _LEGEND_ROW_COUNT
    legend = score_axes.figure.legend(
        legend_handles, group_names, loc="outside right upper", ncols=column_count
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_scores(axes: "Axes", table: Any) -> None:
    system_count = len(table.names)
    clustered = np.ix_(table.order, table.order)
    scores = table.scores[clustered]
    color_limit = max(_MIN_COLOR_LIMIT, float(scores.max()))
    image = axes.imshow(scores, vmin=0, vmax=color_limit, aspect="auto")
    axes.figure.colorbar(image, ax=axes, label="score (lower is closer)")

    names = []
    if system_count <= _MAX_COUNT_WITH_NAMES:
        names = [table.names[index] for index in table.order]
    has_verdicts = system_count <= _MAX_COUNT_WITH_VERDICTS
    text_style: dict[str, Any] = {"parse_math": False, "size": "medium" if has_verdicts else "x-small"}
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", **text_style)
    axes.set_yticks(range(len(names)), names, **text_style)

    if not has_verdicts:
        axes.set_title("Scores, with similar systems adjacent", pad=14)
        return
    axes.set_title("   ".join(f"{symbol} {verdict}" for verdict, symbol in _VERDICT_SYMBOLS.items()), pad=14)
    for (row, column), verdict in np.ndenumerate(table.verdicts[clustered]):
        score = scores[row, column]
        text = _VERDICT_SYMBOLS[str(verdict)]
        if system_count <= _MAX_COUNT_WITH_SCORES:
            text += f"\n{score:.2f}"
        color = "white" if score < color_limit / 2 else "black"
        axes.text(column, row, text, ha="center", va="center", size="small", color=color)
