"""Each field of a domain class survives its conversion, so a field that is added without a record field fails here."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import closing
from enum import Enum
from inspect import signature
from itertools import count
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import pytest

from vastfleet.domain.actions import Action, Decision, OperationCall
from vastfleet.domain.alerts import Alert
from vastfleet.domain.directives import Directive, Note
from vastfleet.domain.events import Event
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.machine import Machine
from vastfleet.domain.proof import Proof
from vastfleet.domain.runtime_settings import Revert, RuntimeSettings
from vastfleet.store.engines import IN_MEMORY
from vastfleet.store.repositories.agent import AgentCheckpoint, AgentRepository, Memory, Message, Run
from vastfleet.store.repositories.history import HistoryRepository, Sample
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.store.store import Store


def build_value(annotation, numbers):
    """Return a value of type `annotation` in which no field has its default, and numbers and strings are unique."""
    if isinstance(annotation, TypeAliasType):
        return build_value(annotation.__value__, numbers)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        return build_value(next(argument for argument in arguments if argument is not NoneType), numbers)
    if origin is Literal:
        return arguments[len(arguments) // 2]
    if origin in (Mapping, dict):
        return {build_value(arguments[0], numbers): build_value(arguments[1], numbers)}
    if origin is tuple:
        return tuple(build_value(argument, numbers) for argument in arguments if argument is not ...)
    if origin in (Sequence, frozenset):
        return (tuple if origin is Sequence else frozenset)([build_value(arguments[0], numbers)])
    if origin is Revert:
        return Revert(at=build_value(float, numbers), value=build_value(arguments[0], numbers))
    if annotation in (int, float, str, Any):
        return (str if annotation is Any else annotation)(next(numbers))
    if annotation is bool:
        return True
    if issubclass(annotation, Enum):
        return next(iter(annotation))
    hints = get_type_hints(annotation)
    return annotation(**{name: build_value(hints[name], numbers) for name in signature(annotation).parameters})


def build_entity(entity_type):
    return build_value(entity_type, count(100))


@pytest.fixture
def store():
    with closing(Store(IN_MEMORY)) as store:
        yield store


@pytest.mark.parametrize(
    ("entity_type", "read_entities"),
    [
        (Machine, Store.get_machines),
        (Directive, Store.get_directives),
        (Note, Store.get_notes),
        (RuntimeSettings, lambda store: [store.get_runtime_settings()]),
        (Alert, lambda store: store.get_alerts(open_only=False)),
        (Proof, lambda store: ProofRepository(store.database).find_proofs(1)),
    ],
)
def test_entity_round_trips(store, entity_type, read_entities):
    entity = build_entity(entity_type)
    store.save_changes([entity])
    assert read_entities(store) == [entity]


def test_instance_round_trips_without_transient_heartbeat_fields(store):
    instance = copy.replace(build_entity(Instance), entered_at={InstanceState.LOADING: 1.0})
    store.save_changes([instance])
    assert store.find_instance(instance.launch_id) == instance.with_heartbeat(
        copy.replace(instance.heartbeat, engine=None, last_failure=None)
    )


@pytest.mark.parametrize("action_type", [*get_args(Action), OperationCall])
def test_decision_round_trips(store, action_type):
    decision = copy.replace(build_entity(Decision), action=build_entity(action_type))
    store.save_changes([decision])
    assert store.get_decisions() == [decision]


def test_event_round_trips_with_generated_id(store):
    event = build_entity(Event)
    store.save_changes([event])
    assert store.get_events() == [copy.replace(event, id=1)]


def test_history_sample_round_trips(store):
    history, sample = HistoryRepository(store.database), build_entity(Sample)
    history.add_sample(sample)
    assert history.get_mean_samples(0, 1) == [sample]


def test_agent_state_round_trips(store):
    repository, checkpoint = AgentRepository(store.database), build_entity(AgentCheckpoint)
    added = [repository.add_entity(build_entity(entity_type)) for entity_type in (Message, Run, Memory)]
    repository.save_progress(checkpoint=checkpoint)
    assert [*repository.get_messages(limit=1), *repository.get_runs(1), *repository.get_memories()] == added
    assert repository.get_checkpoint() == checkpoint
