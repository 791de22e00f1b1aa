"""A live table that is searched, sorted and paginated on the server, so that a tab holds only one page of rows."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import HIDDEN, Child, Node, Rows, h, render_button, render_icon, render_icon_button
from vastfleet.ui.rendering.tab import ButtonGroup, Handler, Tab, add_container, add_search_input

PAGE_SIZE = 25


@dataclass(frozen=True)
class Column[T]:
    title: str
    sort_key: Callable[[T], Any] | None = None
    classes: str = ""  # "num" aligns right; "wide" and "wider" are hidden on narrow screens


@dataclass(frozen=True, kw_only=True)
class TableSource[T]:
    """The content of a table. Tabs share the computed rows of sources with the same `name`."""

    name: str
    columns: Sequence[Column[T]]
    get_items: Callable[[Frame], Mapping[str, T]]  # by row key, in the default order
    render_cells: Callable[[T, Frame], Sequence[Child]]
    render_empty: Callable[[Frame], Node]
    render_detail: Callable[[T, Frame], Node] | None = None
    # Searched in addition to the text of the cells. If None, the toolbar shows `name` and no search input.
    get_search_text: Callable[[T], str] | None = None
    filters: Mapping[str, Callable[[T], bool]] = field(default_factory=dict)


class Table[T]:
    """While a row is expanded or selected, the rows keep their positions, and new ones are added below them.

    Only a visible row can be selected or expanded.
    """

    def __init__(
        self,
        tab: Tab,
        source: TableSource[T] | Callable[[], TableSource[T]],
        bulk_handlers: Mapping[str, Callable[[list[T]], Awaitable[bool]]] | None = None,
        **handlers: Handler,
    ) -> None:
        self._get_source: Callable[[], TableSource[T]] = source if callable(source) else lambda: source
        self._source: TableSource[T] = self._get_source()
        self._bulk_handlers = bulk_handlers or {}
        self._sort: tuple[int, bool] | None = None  # (column index, is descending)
        self._page_index = self._match_count = 0
        self._criteria: Hashable = None
        self._visible: dict[str, T] = {}
        self._pinned_keys: list[str] = []  # the rows that were visible at the last click on one
        self._selected: set[str] = set()
        self._expanded: set[str] = set()
        filters, is_searchable = self._source.filters, self._source.get_search_text is not None
        with add_container("card flush", "section"):
            with add_container("toolbar"):
                self._filter = ButtonGroup(tab, *filters, get_count=self._count_items) if filters else None
                self._get_query = add_search_input(tab, f"Search {self._source.name}") if is_searchable else str
                if not is_searchable:
                    tab.add_region(lambda _: h("h2", self._get_source().name))
            with add_container("scroller"):
                table = add_container("grid", "table")
            handlers |= {"sort": self._cycle_sort, "select": self._toggle_row, "select_page": self._toggle_page}
            tab.add_rows(table, self._render_rows, expand=self._toggle_detail, **handlers)
            tab.add_region(self._render_footer, move=self._move_page)
            tab.add_region(self._render_bulk_bar, bulk=self._run_bulk_handler, clear=lambda _: self._selected.clear())

    def _get_items(self, frame: Frame, filter_name: str = "") -> Mapping[str, T]:
        items = frame.compute_once(self._source.name, lambda: self._source.get_items(frame))
        if not filter_name:
            return items
        predicate, cache_key = self._source.filters[filter_name], (self._source.name, filter_name)
        return frame.compute_once(cache_key, lambda: {key: item for key, item in items.items() if predicate(item)})

    def _count_items(self, frame: Frame, filter_name: str) -> int:
        return len(self._get_items(frame, filter_name))

    def _find_keys(self, frame: Frame, filter_name: str, query: str) -> list[str]:
        items = self._get_items(frame, filter_name)
        keys = list(items)
        if query:
            texts: dict[str, str] = frame.cache.get_view(("search", self._source.name), lambda: self._index_rows(frame))
            query = _normalize_text(query)
            keys = [key for key in keys if query in (texts.get(key) or self._get_row_text(items[key], frame))]
        if self._sort and (sort_key := self._source.columns[self._sort[0]].sort_key):
            keys.sort(key=lambda key: sort_key(items[key]), reverse=self._sort[1])
        return keys

    def _index_rows(self, frame: Frame) -> dict[str, str]:
        return {key: self._get_row_text(item, frame) for key, item in self._get_items(frame).items()}

    def _get_row_text(self, item: T, frame: Frame) -> str:
        hidden_text = self._source.get_search_text(item) if self._source.get_search_text else ""
        return _normalize_text(" ".join([*map(_extract_text, self._source.render_cells(item, frame)), hidden_text]))

    def _update_visible(self, frame: Frame) -> None:
        self._source = self._get_source()
        filter_name, query = self._filter.value if self._filter else "", self._get_query()
        criteria = (self._source.name, filter_name, query, self._sort)
        if criteria != self._criteria:
            self._criteria, self._page_index, self._visible = criteria, 0, {}
        items = self._get_items(frame)
        keys = frame.compute_once(criteria, lambda: self._find_keys(frame, filter_name, query))
        self._match_count = len(keys)
        self._page_index = max(0, min(self._page_index, (len(keys) - 1) // PAGE_SIZE))
        pinned_keys = self._pinned_keys if self._expanded or self._selected else []
        pinned = {key: items.get(key, self._visible[key]) for key in pinned_keys if key in self._visible}
        self._visible = pinned | {key: items[key] for key in keys[self._page_index * PAGE_SIZE :][:PAGE_SIZE]}
        self._selected &= self._visible.keys()
        self._expanded &= self._visible.keys()

    def _render_rows(self, frame: Frame) -> Rows:
        self._update_visible(frame)
        rows: Rows = {key: self._render_row(key, item, frame) for key, item in self._visible.items()}
        return {None: self._render_header(), **rows} if rows else {}

    def _render_header(self) -> Node:
        cells = []
        if self._bulk_handlers:
            cells.append(h("th.tight", _render_checkbox("Select this page", self._is_page_selected(), "select_page")))
        if self._source.render_detail:
            cells.append(h("th.tight", aria_label="Details"))
        for index, column in enumerate(self._source.columns):
            direction = {(index, False): "ascending", (index, True): "descending"}.get(self._sort or (-1, False))
            arrow = render_icon("arrow_upward" if direction == "ascending" else "arrow_downward") if direction else None
            title = h("button", column.title, arrow, click=("sort", index)) if column.sort_key else column.title
            cells.append(h(f"th.{column.classes}", title, aria_sort=direction, scope="col"))
        return h("thead", h("tr", *cells))

    def _render_row(self, key: str, item: T, frame: Frame) -> Node:
        source, is_expanded, cells, detail = self._source, key in self._expanded, [], None
        if self._bulk_handlers:
            cells.append(h("td.tight", _render_checkbox("Select", key in self._selected, "select", key)))
        if source.render_detail:
            icon = "expand_more" if is_expanded else "chevron_right"
            cells.append(h("td.tight", render_icon_button(icon, "Details", "expand", key, aria_expanded=is_expanded)))
        cells += frame.compute_once((source.name, "cells", key), lambda: self._render_cells(item, frame))
        if is_expanded and source.render_detail:
            detail = h("tr.detail", h("td", source.render_detail(item, frame), colspan=len(cells)))
        return h("tbody" if key in self._get_items(frame) else "tbody.stale", h("tr", *cells), detail)

    def _render_cells(self, item: T, frame: Frame) -> list[Node]:
        pairs = zip(self._source.columns, self._source.render_cells(item, frame), strict=True)
        return [h(f"td.{column.classes}", cell) for column, cell in pairs]

    def _render_footer(self, frame: Frame) -> Node:
        if not self._visible:
            if self._get_query() or (self._filter and self._get_items(frame, next(iter(self._source.filters)))):
                return h(".empty", "No rows match. Change the search or the filter.")
            return self._source.render_empty(frame)
        if self._match_count <= PAGE_SIZE:
            return HIDDEN
        start, row_count = self._page_index * PAGE_SIZE, min(len(self._visible), PAGE_SIZE)
        return h(
            ".pager",
            h("span.sub", f"{start + 1:,} to {start + row_count:,} of {max(self._match_count, row_count):,}"),
            render_icon_button("chevron_left", "Previous page", "move", -1, disabled=start == 0),
            render_icon_button(
                "chevron_right", "Next page", "move", 1, disabled=start + PAGE_SIZE >= self._match_count
            ),
        )

    def _render_bulk_bar(self, _: Frame) -> Node:
        if not self._selected:
            return HIDDEN
        buttons = (render_button(name, "bulk", name) for name in self._bulk_handlers)
        return h(
            ".bulk", h("b", f"{len(self._selected)} selected"), *buttons, render_icon_button("close", "Clear", "clear")
        )

    async def _run_bulk_handler(self, name: str) -> None:
        items = [item for key, item in self._visible.items() if key in self._selected]
        if items and await self._bulk_handlers[name](items):
            self._selected.clear()

    def _cycle_sort(self, index: int) -> None:
        ascending, descending = (index, False), (index, True)
        self._sort = None if self._sort == descending else descending if self._sort == ascending else ascending

    def _move_page(self, offset: int) -> None:
        self._page_index, self._visible = self._page_index + offset, {}

    def _toggle_detail(self, key: str) -> None:
        self._pinned_keys = list(self._visible)
        self._expanded ^= {key}

    def _toggle_row(self, key: str) -> None:
        self._pinned_keys = list(self._visible)
        self._selected ^= {key}

    def _toggle_page(self, _: None) -> None:
        self._pinned_keys = list(self._visible)
        self._selected = set() if self._is_page_selected() else set(self._visible)

    def _is_page_selected(self) -> bool:
        return self._visible.keys() <= self._selected


def _extract_text(child: Child) -> str:
    """Omit buttons, whose labels are the same in every row."""
    if not isinstance(child, Node):
        return child or ""
    return "" if child.tag == "button" else " ".join(map(_extract_text, child.children))


def _normalize_text(text: str) -> str:
    return " ".join(text.lower().replace("\N{MULTIPLICATION SIGN}", "x").split())


def _render_checkbox(label: str, is_checked: bool, handler: str, key: str | None = None) -> Node:
    return h("input", type="checkbox", checked=is_checked, aria_label=label, click=(handler, key))
