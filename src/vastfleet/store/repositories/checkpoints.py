"""Working state that must survive a restart: one JSON document for each id."""

import logging

from pydantic import BaseModel, ValidationError
from sqlalchemy import select

from vastfleet.store.database import Database
from vastfleet.store.schema import checkpoints

log = logging.getLogger(__name__)


def load_checkpoint[R: BaseModel](database: Database, checkpoint_id: str, model: type[R]) -> R | None:
    """Return None if the checkpoint is missing or is not a valid `model`, so that it cannot prevent a start."""
    body = database.read_scalar(select(checkpoints.c.body).where(checkpoints.c.id == checkpoint_id))
    try:
        return None if body is None else model.model_validate_json(body)
    except ValidationError:
        log.warning("The checkpoint %r is invalid and is ignored", checkpoint_id)
        return None


def save_checkpoint(database: Database, checkpoint_id: str, record: BaseModel, *, durable: bool = True) -> None:
    """With `durable=False`, the write survives a process crash but may not survive a power failure."""
    with database.begin_transaction(durable=durable) as connection:
        connection.execute(database.build_upsert(checkpoints), {"id": checkpoint_id, "body": record.model_dump_json()})
