"""Operator routes for the operator's own GPU hosts."""

import socket
from typing import Annotated

from fastapi import APIRouter, Path

from vastfleet.api.operator.commands import RequestModel
from vastfleet.config.settings.fleet import Name
from vastfleet.config.settings.section import Amount, Url
from vastfleet.control.controller import Controller
from vastfleet.control.provisioning.join_command import build_join_instructions
from vastfleet.views.owned_hosts import AddedHostView, HostView, build_host_view, build_host_views
from vastfleet.views.records import LogChunkView
from vastfleet.web.app import OkResponse

HostName = Annotated[str, Path(alias="name")]


class AddHostRequest(RequestModel):
    name: Name
    cost_per_hour: Amount = 0.0
    url: Url = ""


def add_routes(router: APIRouter, controller: Controller) -> None:
    state, hosts = controller.state, controller.hosts

    @router.get("/hosts", operation_id="list_hosts_api_hosts_get")
    async def list_hosts() -> list[HostView]:
        return build_host_views(state.take_snapshot())

    @router.post("/hosts", operation_id="add_host_api_hosts_post")
    async def add_host(body: AddHostRequest) -> AddedHostView:
        """`url` is where the host reaches `server.worker_listen`. The default is `public_url`, or else that address."""
        host = hosts.add_host(body.name, body.cost_per_hour)
        join = build_join_instructions(host, state.identity, state.settings.server, body.url, socket.gethostname())
        return AddedHostView(**dict(build_host_view(host)), command=join.command, url=join.url, warnings=join.warnings)

    @router.get("/hosts/{name}/logs", operation_id="get_host_logs_api_hosts__name__logs_get")
    async def get_host_logs(name: HostName) -> list[LogChunkView]:
        chunks = await state.store.database.run_slow_query(
            state.store.logs.read_chunks, hosts.get_host_by_name(name).id
        )
        return [LogChunkView(id=chunk.id, at=chunk.at, source=chunk.source, text=chunk.text) for chunk in chunks]

    @router.delete("/hosts/{name}", operation_id="remove_host_api_hosts__name__delete")
    async def remove_host(name: HostName) -> OkResponse:
        """Revokes the host's token."""
        hosts.remove_host(name)
        return OkResponse()
