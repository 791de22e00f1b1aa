"""Operator routes for the agent. Without a model, all except those for memories return 409."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path

from vastfleet.agent.supervisor import NO_MODEL_MESSAGE, Supervisor
from vastfleet.api.operator.commands import RequestModel
from vastfleet.common.errors import ConflictError
from vastfleet.views.agent import MemoryView, MessageView, RunView
from vastfleet.web.app import OkResponse, create_api_router
from vastfleet.web.parameters import BeforeCursor, Cursor, Id, Limit


class MessageRequest(RequestModel):
    text: str


def create_router(supervisor: Supervisor) -> APIRouter:
    async def require_model() -> None:
        if not supervisor.is_enabled:
            raise ConflictError(NO_MODEL_MESSAGE)

    router, needs_model = create_api_router("/api/agent"), [Depends(require_model)]

    @router.post("/messages", operation_id="say_api_agent_messages_post", dependencies=needs_model)
    async def send_message(body: MessageRequest) -> MessageView:
        """Stores the message and starts a run. It does not wait for the answer."""
        return MessageView.from_message(supervisor.send_message(body.text))

    @router.delete(
        "/messages/{message_id}",
        operation_id="withdraw_message_api_agent_messages__message_id__delete",
        dependencies=needs_model,
    )
    async def withdraw_message(message_id: Annotated[Id, Path(alias="message_id")]) -> OkResponse:
        """Withdraws a message that no run has answered, so that it is not retried."""
        supervisor.agent_state.withdraw_message(message_id)
        return OkResponse()

    @router.get(
        "/messages/{message_id}/answer",
        operation_id="get_answer_api_agent_messages__message_id__answer_get",
        dependencies=needs_model,
    )
    async def get_answer(message_id: Annotated[Id, Path(alias="message_id")]) -> RunView | None:
        """The first run that received the message; null until it has ended."""
        run = supervisor.get_answer(message_id)
        return RunView.from_run(run) if run else None

    @router.get("/conversation", operation_id="get_conversation_api_agent_conversation_get", dependencies=needs_model)
    async def get_conversation(
        after: Cursor = None, before: BeforeCursor = None, limit: Limit = 200
    ) -> list[MessageView]:
        """Oldest first: the latest, those that follow the id `after`, or those that precede the id `before`."""
        messages = supervisor.get_conversation(limit=limit, after=after, before=before)
        return [MessageView.from_message(message) for message in messages]

    @router.get("/runs", operation_id="get_runs_api_agent_runs_get", dependencies=needs_model)
    async def get_runs(limit: Limit = 50) -> list[RunView]:
        """Newest first."""
        return [RunView.from_run(run) for run in supervisor.get_runs(limit=limit)]

    @router.get("/memories", operation_id="get_memories_api_agent_memories_get")
    async def get_memories() -> list[MemoryView]:
        return [MemoryView.from_memory(memory) for memory in supervisor.get_memories()]

    @router.delete("/memories/{memory_id}", operation_id="forget_api_agent_memories__memory_id__delete")
    async def delete_memory(memory_id: Annotated[Id, Path(alias="memory_id")]) -> OkResponse:
        supervisor.delete_memory(memory_id)
        return OkResponse()

    return router
