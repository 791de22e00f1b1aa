"""The settings file's contents."""

from vastfleet.config.settings.agent import AgentSettings
from vastfleet.config.settings.alerts import AlertSettings, LogSettings
from vastfleet.config.settings.demand import DemandSettings
from vastfleet.config.settings.fleet import FleetSettings, Limits, ServerSettings, Timeouts, VastSettings
from vastfleet.config.settings.planner import PlannerSettings
from vastfleet.config.settings.relay import RelaySettings
from vastfleet.config.settings.section import Section
from vastfleet.config.settings.snark_market import SnarkMarketSettings
from vastfleet.config.settings.telegram import TelegramSettings
from vastfleet.config.settings.workload import WorkloadSettings


class Settings(Section):
    fleet: FleetSettings = FleetSettings()
    server: ServerSettings = ServerSettings()
    vast: VastSettings = VastSettings()
    limits: Limits
    demand: DemandSettings
    workload: WorkloadSettings = WorkloadSettings()
    relay: RelaySettings = RelaySettings()
    timeouts: Timeouts = Timeouts()
    planner: PlannerSettings = PlannerSettings()
    snark_market: SnarkMarketSettings = SnarkMarketSettings()
    agent: AgentSettings = AgentSettings()
    alerts: AlertSettings = AlertSettings()
    telegram: TelegramSettings = TelegramSettings()
    log: LogSettings = LogSettings()
