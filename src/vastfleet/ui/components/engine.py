"""The panel that shows the status of cuzk on one instance."""

import json
from collections.abc import Mapping
from typing import Any

from vastfleet.ui.rendering.formatting import format_label, format_number, format_seconds, join_parts
from vastfleet.ui.rendering.nodes import Node, h, render_card, render_fields, render_meter, render_section
from vastfleet.views.engine import EngineView, Job, parse_engine_status

TITLE = "cuzk engine"
GIB = 2**30
MAX_RAW_STATUS_LENGTH = 2000
_PARTITION_CLASSES = {
    "pending": "",
    "synthesizing": "warn",
    "synth_done": "ready",
    "gpu": "info",
    "done": "good",
    "failed": "bad",
}


def render_engine_panel(raw_status: Mapping[str, Any] | None, *, is_stale: bool) -> Node:
    if raw_status is None:
        return render_card(TITLE, h("p.sub", "No engine status. An instance reports one while it runs cuzk."))
    if (engine := parse_engine_status(raw_status)) is None:
        excerpt = h("pre", json.dumps(raw_status)[:MAX_RAW_STATUS_LENGTH])
        return render_card(TITLE, h("p.sub", "The reported status does not match cuzk's schema. It begins:"), excerpt)
    sections = (_render_totals(engine), _render_jobs(engine), _render_workers(engine))
    uptime = h("span.sub", f"uptime {format_seconds(engine.uptime_secs)}")
    return render_card(TITLE, h(".detail", h(".columns.stale" if is_stale else ".columns", *sections)), aside=uptime)


def _render_totals(engine: EngineView) -> Node:
    used_bytes, total_bytes = engine.memory.used_bytes, engine.memory.total_bytes
    fields = {
        "Completed": format_number(engine.counters.total_completed),
        "Failed self-checks": format_number(engine.counters.total_failed),
        "Queued": format_number(engine.counters.queue_depth),
        "Synthesizing": f"{engine.synthesis.active:g} of {engine.synthesis.max_concurrent:g}",
    }
    title = f"Memory budget: {used_bytes / GIB:,.0f} of {total_bytes / GIB:,.0f} GiB"
    return render_section(title, render_meter(used_bytes / max(1.0, total_bytes)), render_fields(fields))


def _render_jobs(engine: EngineView) -> Node:
    pills = (h(f"span.pill.{classes}", format_label(state)) for state, classes in _PARTITION_CLASSES.items())
    jobs = [*map(_render_job, engine.pipelines), h(".legend", *pills)] if engine.pipelines else [h("p.sub", "No jobs.")]
    return render_section("Jobs and partitions", *jobs)


def _render_job(job: Job) -> Node:
    cells = []
    for index, each in enumerate(job.partitions):
        title = f"{each.state}; synthesis {format_number(each.synth_ms)} ms, GPU {format_number(each.gpu_ms)} ms"
        cells.append(h(f"span.{_PARTITION_CLASSES.get(each.state, '')}", str(index), title=title))
    name = join_parts(job.job_id, job.proof_kind, format_seconds(job.started_secs_ago))
    return h("", h(".prose", name), h(".partitions", *cells))


def _render_workers(engine: EngineView) -> Node:
    fields = {}
    for worker in engine.gpu_workers:
        partition = None if worker.current_partition is None else f"partition {worker.current_partition:g}"
        duration = None if worker.busy_secs is None else format_seconds(worker.busy_secs)
        fields[f"GPU {worker.gpu_ordinal:g}, worker {worker.worker_id:g}"] = join_parts(
            worker.state, partition, duration
        )
    for kind, allocations in engine.allocations.items():
        for each in allocations:
            status = "evictable" if each.evictable else "in use"
            fields[f"{kind.upper()} {each.circuit_id}"] = join_parts(f"{each.size / GIB:,.0f} GiB", status)
    return render_section("GPU workers and allocations", render_fields(fields))
