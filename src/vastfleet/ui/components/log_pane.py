"""A log viewer with search and download. It follows the end of the log until the operator scrolls up."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import partial

from nicegui import ui

from vastfleet.store.repositories.logs import LogChunk
from vastfleet.ui.rendering.formatting import format_time
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import HIDDEN, Node, Rows, h, render_button, render_placeholder
from vastfleet.ui.rendering.tab import Region, Tab, add_container, add_form_button, add_search_input

MAX_BUFFERED_CHUNKS = 10_000
CHUNKS_PER_PAGE = 200
LINES_PER_PAGE = 1000
MAX_SOURCE_COUNT = 50
ALL_SOURCES = "all sources"


def read_worker_log(frames: FrameProvider, worker_id: str, after: int) -> list[LogChunk]:
    """The first read may return thousands of chunks, so it runs on a thread."""
    read_chunks = partial(frames.frame.store.logs.read_written_chunks, worker_id, after=after)
    return read_chunks() if after else frames.frame.cache.get_background_view(("log", worker_id), read_chunks) or []


class LogPane:
    """`read_chunks` returns the chunks after the given id."""

    def __init__(self, tab: Tab, name: str, read_chunks: Callable[[int], list[LogChunk]], empty_text: str) -> None:
        self._name, self._read_chunks, self._empty_text = name, read_chunks, empty_text
        self._chunks: deque[LogChunk] = deque(maxlen=MAX_BUFFERED_CHUNKS)
        self._rows: Rows = {}
        self._criteria: Hashable = None  # the source, query and page count that `_rows` was rendered for
        self._page_count = 1
        self._visible_line_count: int | None = None  # None unless earlier lines are hidden
        with add_container("card flush", "section"):
            with add_container("toolbar"):
                Region(h("h2.grow", "Log"))
                self._source = ui.select([ALL_SOURCES], value=ALL_SOURCES, on_change=tab.update_page)
                self._source.props('outlined dense options-dense aria-label="Source"')
                self._get_query = add_search_input(tab, "Search the log")
                add_form_button("Download", self._download_log)
            pane = add_container("log follow").props('tabindex=0 role=log aria-live=off aria-label="Log"')
            tab.add_rows(pane, self._render_rows)
            tab.add_region(self._render_footer, more=self._show_earlier_lines)

    def _render_rows(self, _: Frame) -> Rows:
        if new_chunks := self._read_chunks(self._chunks[-1].id if self._chunks else 0):
            self._chunks += new_chunks
            sources = sorted({*self._source.options[1:], *(chunk.source for chunk in new_chunks)})
            if (options := [ALL_SOURCES, *sources[:MAX_SOURCE_COUNT]]) != self._source.options:
                self._source.set_options(options)
        criteria = (self._source.value, self._get_query(), self._page_count)
        if new_chunks or criteria != self._criteria:
            self._criteria = criteria
            self._update_rows()
        hint = "No line matches." if self._chunks else self._empty_text
        return self._rows or {None: render_placeholder("notes", "No log lines", hint)}

    def _update_rows(self) -> None:
        rows: list[tuple[Hashable, Node]] = []
        line_count, is_truncated = 0, False
        for chunk, lines in self._find_newest_first():
            has_capacity = len(rows) < self._page_count * CHUNKS_PER_PAGE
            remaining_count = self._page_count * LINES_PER_PAGE - line_count if has_capacity else 0
            if remaining_count:
                rows.append((chunk.id, _render_chunk(chunk, lines[-remaining_count:])))
                line_count += min(len(lines), remaining_count)
            if is_truncated := len(lines) > remaining_count:
                break
        self._rows, self._visible_line_count = dict(reversed(rows)), line_count if is_truncated else None

    def _find_newest_first(self) -> Iterator[tuple[LogChunk, list[str]]]:
        """Yield each chunk of the selected source that has matching lines, with those lines."""
        query = self._get_query()
        for chunk in reversed(self._chunks):
            is_selected = self._source.value in (ALL_SOURCES, chunk.source)
            if is_selected and (lines := [line for line in chunk.text.splitlines() if query in line.lower()]):
                yield chunk, lines

    def _render_footer(self, _: Frame) -> Node:
        if self._visible_line_count is None:
            return HIDDEN
        caption = h("span.sub", f"The last {self._visible_line_count:,} lines are shown.")
        return h(".pager", caption, render_button("Show earlier lines", "more"))

    def _show_earlier_lines(self, _: None) -> None:
        self._page_count += 1

    def _download_log(self) -> None:
        lines = (
            f"{format_time(chunk.at, '%Y-%m-%d %H:%M:%S')} [{chunk.source}] {line}\n"
            for chunk in self._chunks
            for line in chunk.text.splitlines()
        )
        ui.download.content("".join(lines).encode(errors="replace"), f"{self._name}.log", "text/plain")


def _render_chunk(chunk: LogChunk, lines: list[str]) -> Node:
    timestamp = h("time", format_time(chunk.at, "%H:%M:%S"), title=format_time(chunk.at))
    return h(".line", timestamp, h("span.source", chunk.source), h("pre", "\n".join(lines)))
