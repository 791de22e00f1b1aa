"""The fields of a Bot API update that the chat reads."""

from pydantic import BaseModel, Field


class User(BaseModel):
    id: int


class Chat(BaseModel):
    id: int
    type: str


class ChatMessage(BaseModel):
    message_id: int
    chat: Chat
    sender: User | None = Field(None, alias="from")
    text: str | None = None
    forward_origin: object = None


class ButtonPress(BaseModel):
    id: str
    sender: User = Field(alias="from")
    message: ChatMessage | None = None  # the one with the button
    data: str = ""


class Update(BaseModel):
    update_id: int
    message: ChatMessage | None = None
    press: ButtonPress | None = Field(None, alias="callback_query")
