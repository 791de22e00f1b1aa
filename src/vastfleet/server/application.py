"""The composition root: `serve`, the dry run, the trial, a standalone shutdown and the simulator all run this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random, SystemRandom

from vastfleet.agent.llm.responses import LanguageModel
from vastfleet.agent.mcp_service import McpToolService
from vastfleet.agent.services import AgentServices
from vastfleet.agent.supervisor import Supervisor
from vastfleet.chat.client import TelegramChannel, TelegramClient
from vastfleet.chat.tasks import build_chat_tasks
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.config.identity import FleetIdentity
from vastfleet.config.settings import Settings
from vastfleet.control.controller import Controller
from vastfleet.control.provisioning.create_request import build_create_request
from vastfleet.control.provisioning.release import publish_release
from vastfleet.control.services.actions import ActionService
from vastfleet.control.services.alerts import AlertService
from vastfleet.control.services.campaigns import CampaignService
from vastfleet.control.services.commands import CommandService
from vastfleet.control.services.notes import NoteService
from vastfleet.control.services.on_time import OnTimeTracker
from vastfleet.control.services.owned_hosts import OwnedHostService
from vastfleet.control.services.proofs import ProofService
from vastfleet.control.services.recovery import RecoveryService
from vastfleet.control.services.summaries import SummaryService
from vastfleet.control.services.triggers import TriggerService
from vastfleet.control.services.workers import WorkerService
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.alert_delivery import AlertDeliveryTask
from vastfleet.control.tasks.charge_audit import ChargeAuditTask
from vastfleet.control.tasks.clock import ClockTask, resume_clock
from vastfleet.control.tasks.count_monitor import ProofCountMonitor
from vastfleet.control.tasks.demand_poll import DemandPoll
from vastfleet.control.tasks.dispatch import Dispatcher, RelayAdapter
from vastfleet.control.tasks.executor import Executor
from vastfleet.control.tasks.group_commit import GroupCommit
from vastfleet.control.tasks.history import HistoryTask
from vastfleet.control.tasks.ledger import LedgerTask
from vastfleet.control.tasks.liveness import Ping, StallAlertTask, WatchdogPingTask
from vastfleet.control.tasks.loop import AlertSource, ControlLoop
from vastfleet.control.tasks.loop_status import LoopStatus, ShortageMonitor
from vastfleet.control.tasks.offer_search import OfferSearchTask
from vastfleet.control.tasks.polls import CreditPoll, ListingPoll
from vastfleet.control.tasks.retention import RetentionTask
from vastfleet.control.tasks.rivals import RivalMonitor, RivalProbe
from vastfleet.control.tasks.runner import PeriodicTask, TaskRunner
from vastfleet.control.tasks.snark_market import SnarkMarketTask
from vastfleet.control.tasks.store_monitor import StoreMonitor
from vastfleet.control.tasks.trigger_delivery import TriggerDeliveryTask
from vastfleet.control.tasks.triggers import TriggerTask
from vastfleet.demand.fixed import FixedSource
from vastfleet.domain.demand import DemandSource
from vastfleet.domain.notification import Channel
from vastfleet.domain.provider import Provider
from vastfleet.domain.snark_market import SnarkMarket
from vastfleet.policy.alert_conditions import get_alert_conditions
from vastfleet.store.marker import MarkerStore
from vastfleet.store.repositories.history import HistoryRepository
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.store.store import Store


@dataclass(frozen=True, kw_only=True)
class Adapters:
    """Everything outside the application. An adapter that is None or empty disables the tasks that use it."""

    identity: FleetIdentity
    store: Store
    provider: Provider
    demand: DemandSource = field(default_factory=FixedSource)
    clock: SteadyClock = field(default_factory=SteadyClock)
    rng: Random = field(default_factory=SystemRandom)
    image_login: str | None = field(default=None, repr=False)
    markers: MarkerStore | None = None
    probe_rival: RivalProbe | None = None
    history: HistoryRepository | None = None
    channels: Sequence[Channel] = ()
    telegram: TelegramClient | None = None
    watchdog_ping: Ping | None = None
    relay: RelayAdapter | None = None
    snark_market: SnarkMarket | None = None
    model: LanguageModel | None = None
    job_options: Mapping[str, object] = field(default_factory=dict)  # added to the worker's job.json


@dataclass(frozen=True, kw_only=True)
class Application:
    controller: Controller
    supervisor: Supervisor
    mcp_service: McpToolService
    dispatcher: Dispatcher | None
    task_runner: TaskRunner


def build_application(settings: Settings, adapters: Adapters, *, manual_agent: bool = False) -> Application:
    """Construct each component after its dependencies. Nothing runs until `task_runner` starts.

    `manual_agent` is for evaluating a model: the caller steps the supervisor, and the planner never takes over from it.
    """
    identity, store, provider = adapters.identity, adapters.store, adapters.provider

    # Shared state, and the one path that validates and stores actions.
    release = publish_release(settings.workload, store, adapters.job_options)
    resume_clock(adapters.clock, store.database)
    state = FleetState(settings, identity, release, store, adapters.clock, adapters.rng)
    clock_task = ClockTask(state, adapters.clock)
    loop_status = LoopStatus(state)
    actions = ActionService(state)
    store_monitor = StoreMonitor(state)
    recovery = RecoveryService(state, adapters.markers) if adapters.markers else None
    rival_monitor = RivalMonitor(state, adapters.probe_rival) if adapters.probe_rival else None

    # Tasks that call the provider. The executor sends the actions that were stored.
    executor = Executor(
        state, provider, lambda instance: build_create_request(instance, state.settings, identity, adapters.image_login)
    )
    listing = ListingPoll(state, provider, executor, [each.check_listing for each in (rival_monitor, recovery) if each])
    offer_search = OfferSearchTask(state, provider, loop_status)
    charge_audit = ChargeAuditTask(state, provider)
    snark_market = SnarkMarketTask(state, adapters.snark_market, adapters.demand) if adapters.snark_market else None

    # Services that requests call. In relay mode, the manager's proof count replaces the worker's.
    commands = CommandService(state, actions, offer_search.find_offer, recovery)
    campaigns = CampaignService(state)
    notes = NoteService(state, actions)
    proofs = ProofService(state, actions, ProofRepository(store.database))
    count_proofs = proofs.count_delivered_proofs if adapters.relay else None
    workers = WorkerService(state, loop_status.require_enforcement, listing.request_listing, count_proofs=count_proofs)
    hosts = OwnedHostService(state, count_proofs)
    group_commit = GroupCommit(state)
    dispatcher = Dispatcher(state, workers, hosts, proofs, adapters.relay) if adapters.relay else None

    # Alerts, triggers and their delivery.
    channels, telegram = [*adapters.channels], adapters.telegram
    channels += [TelegramChannel(telegram, user_id) for user_id in settings.telegram.user_ids] if telegram else []
    trigger_deliveries = [TriggerDeliveryTask(state, channel) for channel in channels]
    triggers = TriggerService(state, listeners=[delivery.wake_event.set for delivery in trigger_deliveries])
    deliveries = [AlertDeliveryTask(state, channel) for channel in channels]
    alerts = AlertService(state, listeners=[delivery.enqueue_alert for delivery in deliveries])
    stall_alert = StallAlertTask(state, loop_status, deliveries) if deliveries else None
    watchdog = WatchdogPingTask(state, loop_status, adapters.watchdog_ping) if adapters.watchdog_ping else None

    # The agent. Its tools work over MCP even without a model.
    agent_services = AgentServices(
        actions=actions,
        state=state,
        commands=commands,
        notes=notes,
        triggers=triggers,
        workers=workers,
        alerts=alerts,
        provider=provider,
    )
    supervisor = Supervisor(agent_services, loop_status, adapters.model)

    # Summaries and the chat, which need no model.
    ledger, on_time = LedgerTask(state), OnTimeTracker(state)
    summaries = SummaryService(
        state,
        alerts,
        on_time,
        get_plan=lambda: loop_status.plan,
        record_usage=ledger.record_all_usage,
        count_proposals=lambda: len(supervisor.proposals.get_pending()),
    )
    chat_poll, chat_senders = (
        build_chat_tasks(state, telegram, supervisor, summaries, actions.outcomes) if telegram else (None, [])
    )

    # The control loop runs maintenance, the planner and the alert sources.
    monitors = (
        store_monitor,
        recovery,
        ShortageMonitor(loop_status),
        ProofCountMonitor(state),
        charge_audit,
        snark_market,
        clock_task,
        *deliveries,
        *trigger_deliveries,
        chat_poll,
        watchdog,
        dispatcher,
        proofs,
        hosts,
        supervisor,
    )
    alert_sources: list[AlertSource] = [get_alert_conditions, *(each.get_alert_conditions for each in monitors if each)]
    is_agent_unavailable = (lambda _: False) if manual_agent else supervisor.is_unavailable
    expiry_handlers = (commands.apply_due_reverts, supervisor.proposals.expire_pending)
    loop = ControlLoop(state, loop_status, actions, alerts, alert_sources, is_agent_unavailable, expiry_handlers)

    # Tasks start in this order, on which the result of a seeded simulation depends.
    tasks: list[PeriodicTask | None] = [
        listing,
        DemandPoll(state, snark_market or adapters.demand, [campaigns.update_campaign, on_time.record_reading]),
        offer_search,
        CreditPoll(state, provider),
        ledger,
        charge_audit,
        clock_task,
        loop,
        *executor.tasks,
        recovery,
        HistoryTask(state, loop_status, adapters.history) if adapters.history else None,
        *deliveries,
        stall_alert,
        watchdog,
        dispatcher,
        hosts,
        supervisor if adapters.model and not manual_agent else None,
        snark_market,
        RetentionTask(state),
        store_monitor,
        group_commit,
        TriggerTask(state, triggers, summaries),
        *trigger_deliveries,
        chat_poll,
        *chat_senders,
    ]
    return Application(
        controller=Controller(
            state=state,
            provider=provider,
            actions=actions,
            commands=commands,
            campaigns=campaigns,
            notes=notes,
            triggers=triggers,
            workers=workers,
            group_commit=group_commit,
            hosts=hosts,
            alerts=alerts,
            recovery=recovery,
            loop=loop,
            listing_poll=listing,
            offer_search=offer_search,
            ledger_task=ledger,
            charge_audit=charge_audit,
            snark_market=snark_market,
        ),
        supervisor=supervisor,
        mcp_service=McpToolService(agent_services, supervisor),
        dispatcher=dispatcher,
        task_runner=TaskRunner(adapters.clock, [task for task in tasks if task]),
    )
