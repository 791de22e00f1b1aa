"""The trial: its phases in simulated time, then as a process that receives signals."""

import json
import shlex
import signal
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from tests.support.processes import JOB_COMMAND, create_deployment, kill_process_group, wait_until
from tests.support.simulation import RATE, SimulatedFleet, make_offers
from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.directory import ConfigDirectory
from vastfleet.server.trial import get_trial_config, runner
from vastfleet.server.trial.result import PHASES
from vastfleet.server.trial.runner import TrialRunner
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import FAULT_FREE, World, create_endless_backlog


@pytest.fixture(autouse=True)
def long_poll_interval(monkeypatch):
    monkeypatch.setattr(runner, "POLL_INTERVAL_S", 10)


@asynccontextmanager
async def start_trial_fleet(down_mbps=5000, **sections):
    parameters = replace(FAULT_FREE, max_down_mbps=down_mbps)
    world = World(make_offers(3, inet_down_cost=0.0001), parameters=parameters, arrivals=create_endless_backlog())
    config = get_trial_config(ConfigDirectory(build_simulated_settings(**sections), Path()))
    async with SimulatedFleet(world, config.settings) as sim:
        override_machines(sim, rate=RATE)
        yield sim


async def run_trial(sim, max_cost=5, interrupted_after=10 * HOUR, offer=None):
    ends_at = sim.clock.now() + interrupted_after
    trial = TrialRunner(sim.controller, max_cost, lambda _: None, lambda: sim.clock.now() >= ends_at)
    return await sim.clock.run_until_complete(trial.run_phases(offer))


def get_billed_total(sim):
    return sum(sum(sim.world.account.sum_by_kind(instance_id).values()) for instance_id in sim.world.all_instances)


def override_machines(sim, **traits):
    for machine_id in (1, 2, 3):
        sim.world.override_machine(machine_id, **traits)


@pytest.mark.parametrize("scheduled_start", ["accepted", "refused"])
async def test_healthy_instance_passes_every_phase_and_is_destroyed(scheduled_start):
    async with start_trial_fleet() as sim:
        if scheduled_start == "refused":
            sim.emulator.faults.schedule_refused.fire_always()
        result = await run_trial(sim, offer=2)

        assert (result.scheduled_start, sim.emulator.schedule.jobs) == (scheduled_start, {})
        assert (result.passed, result.phases_passed, result.machine_id) == (True, PHASES, 2)
        assert (len(sim.world.all_instances), len(sim.world.instances)) == (1, 0)
        assert result.cost == pytest.approx(get_billed_total(sim), rel=0.1)


async def test_boot_failure_is_reported_with_container_log():
    async with start_trial_fleet() as sim:
        override_machines(sim, boots=False)

        async def append_pull_error():
            await sim.clock.sleep(MINUTE)
            sim.emulator.containers[next(iter(sim.world.instances))].log.append("pull access denied\x1b[2J")

        sim.clock.create_task(append_pull_error())
        result = await run_trial(sim)

        assert (result.failed_phase, result.phases_passed) == ("boot", ("rent", "destroy"))
        assert "container: pull access denied" in result.log
        assert "VASTFLEET_IMAGE_LOGIN" in result.remediation
        assert (len(sim.world.all_instances), len(sim.world.instances)) == (1, 0)


async def test_slow_instance_fails_benchmark_phase():
    async with start_trial_fleet() as sim:
        override_machines(sim, rate=4)
        result = await run_trial(sim)

        assert result.failed_phase == "benchmark"
        assert "below its minimum rate" in result.reason
        assert not sim.world.instances


async def test_trial_aborts_before_bill_reaches_max_cost():
    async with start_trial_fleet(down_mbps=100) as sim:
        result = await run_trial(sim, max_cost=0.6)

        assert (result.failed_phase, result.reason) == ("prepare", "continuing could cost more than $0.6")
        assert 0.45 < get_billed_total(sim) <= 0.6
        assert not sim.world.instances


@pytest.mark.parametrize(
    ("options", "trial_options", "expected"),
    [
        ({}, {"max_cost": 0.01}, "raise --max-cost"),
        ({}, {"offer": 99}, "offer 99 is unavailable"),
        ({"limits": {"max_spend_per_hour": 0.1}}, {}, "max_spend_per_hour"),
        ({"workload": {"min_ram_gb": 9000}}, {}, "no offer passes"),
    ],
)
async def test_trial_without_eligible_offer_creates_no_instance(options, trial_options, expected):
    async with start_trial_fleet(**options) as sim:
        with pytest.raises(VastfleetError, match=expected):
            await run_trial(sim, **trial_options)
        assert not sim.emulator.counts["create"]


async def test_trial_uses_next_offer_when_first_is_unavailable():
    async with start_trial_fleet() as sim:
        await sim.run_for(5)
        sim.world.override_machine(1, taken=True)

        assert (await run_trial(sim, interrupted_after=2 * MINUTE)).machine_id == 2


@pytest.mark.parametrize("seed", range(12))
async def test_interrupted_trial_leaves_no_instance_despite_provider_faults(seed):
    random = Random(seed)
    async with start_trial_fleet() as sim:
        faults = sim.emulator.faults
        ambiguous_faults = [faults.reply_dropped, faults.reply_hangs, faults.create_refused_without_contract]
        ambiguous_faults[seed % 3].fire_times(random.randint(0, 1), "create")
        faults.destroy_fails.fire_times(random.randint(0, 4))
        await sim.run_for(5)

        result = await run_trial(sim, interrupted_after=random.choice([1, 15, 100, 600]))

        assert (result.passed, result.destroyed) == (False, True)
        assert (len(sim.world.all_instances), len(sim.world.instances)) == (1, 0)


async def test_unconfirmed_destroy_fails_destroy_phase():
    async with start_trial_fleet() as sim:
        override_machines(sim, boots=False)  # or its worker would destroy it
        sim.emulator.faults.destroy_fails.fire_always()
        result = await run_trial(sim, interrupted_after=MINUTE)

        assert (result.failed_phase, result.destroyed) == ("destroy", False)
        assert f"#{result.provider_instance_id}" in result.reason


@pytest.fixture
def deployment(tmp_path):
    with create_deployment(tmp_path) as deployment:
        yield deployment


def wait_for_instance(deployment, excluded=()):
    return wait_until(lambda: next((each for each in list(deployment.world.instances) if each not in excluded), None))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP])
def test_signal_destroys_instance_and_second_signal_does_not_abort_destroy(deployment, signal_number):
    deployment.emulator.faults.destroy_fails.fire_once()
    trial = deployment.start_command("trial")
    wait_for_instance(deployment)

    trial.send_signal(signal_number)
    wait_until(lambda: deployment.emulator.counts["destroy"])
    trial.send_signal(signal_number)

    assert trial.wait(120) == 1
    assert not deployment.world.instances
    assert "interrupted" in deployment.read_log("trial")
    assert not [*deployment.directory.glob("*.unfinished"), *deployment.directory.glob("*.db*")]


def test_shutdown_destroys_instance_of_killed_trial(deployment):
    foreign = deployment.emulator.create_foreign_instance("prover-trial:0123456789ab:0a0a")
    trial = deployment.start_command("trial")
    instance_id = wait_for_instance(deployment, excluded=[foreign.id])
    assert "a trial is running" in deployment.run_cli("trial").stderr
    kill_process_group(trial)
    assert deployment.emulator.containers[instance_id].environment["VASTFLEET_ABANDONED_S"] == "300"

    result = deployment.run_cli("shutdown")

    assert result.returncode == 0, result.stderr
    assert list(deployment.world.instances) == [foreign.id]


def test_crashing_job_fails_run_phase(deployment):
    deployment.update_settings(server={"public_url": ""}, workload={"run": "echo no such device; exit 1"})
    trial = deployment.start_command("trial")
    deployment.start_container(wait_for_instance(deployment))

    assert trial.wait(120) == 1
    output = deployment.read_log("trial")
    assert "failed at run" in output
    assert "run: no such device" in output
    assert not deployment.world.instances


@pytest.mark.parametrize(
    ("job", "expected_phases"),
    [
        ("echo 'vastfleet: done'; sleep 1; exit 1", ("run", "drain")),  # whichever comes first
        ("trap 'exit 1' TERM; echo 'vastfleet: done'; while :; do sleep 0.2; done", ("drain",)),
        (f"sh -c {shlex.quote(JOB_COMMAND)}; true", (None,)),  # the outer shell dies of the SIGTERM
    ],
    ids=["crashes", "fails on SIGTERM", "finishes under a shell"],
)
def test_job_passes_only_if_it_exits_cleanly_on_sigterm(deployment, job, expected_phases):
    deployment.update_settings(workload={"run": job})
    trial = deployment.start_command("trial", "--json")
    deployment.start_container(wait_for_instance(deployment))

    trial.wait(120)
    output = deployment.read_log("trial")
    assert json.JSONDecoder().raw_decode(output[output.index("{\n") :])[0]["failed_phase"] in expected_phases
    assert "The fleet has never run" in deployment.run_cli("shutdown").stdout


def test_serve_destroys_instance_of_killed_trial(deployment):
    deployment.update_settings(demand={"target_proofs_hr": 0})
    trial = deployment.start_command("trial")
    wait_for_instance(deployment)
    kill_process_group(trial)

    serve = deployment.start_manager()

    wait_until(lambda: not (deployment.world.instances or [*deployment.directory.glob("*.unfinished")]))
    serve.send_signal(signal.SIGINT)
    assert serve.wait(60) == 0


def test_misrouted_public_url_creates_no_instance(deployment):
    deployment.update_settings(server={"public_url": deployment.sections["vast"]["url"]})

    assert "not from this worker listener" in deployment.run_cli("trial").stderr
    assert not deployment.emulator.counts["create"]


def test_trial_beside_running_fleet_needs_own_address_and_leaves_fleet_unchanged(deployment):
    login = "-u fleet -p pull-token docker.io"
    deployment.env["VASTFLEET_IMAGE_LOGIN"] = f" {login}\n"
    deployment.update_settings(demand={"target_proofs_hr": 10})
    serve = deployment.start_manager()
    (instance,) = wait_until(lambda: deployment.get_instances("loading"))
    assert "--worker-listen" in deployment.run_cli("trial").stderr
    address = deployment.create_replica("spare").sections["server"]["worker_listen"]
    deployment.update_settings(workload={"prepare": "echo no space left; exit 3"})

    trial = deployment.start_command("trial", "--json", "--worker-listen", address, "--public-url", f"http://{address}")
    deployment.start_container(wait_for_instance(deployment, excluded=[instance["vast_id"]]))

    assert trial.wait(120) == 1
    output = deployment.read_log("trial")
    result, _ = json.JSONDecoder().raw_decode(output[output.index("{\n") :])
    assert result["failed_phase"] == "prepare"
    assert "prepare: no space left" in result["log"]
    assert list(deployment.world.instances) == [instance["vast_id"]]
    dashboard = deployment.http.get("/api/dashboard").json()
    assert ([each["state"] for each in dashboard["instances"]], dashboard["alerts"]) == (["loading"], [])

    creates = [json.loads(call.request.body) for call in deployment.emulator.calls if call.endpoint == "create"]
    assert [create["image_login"] for create in creates] == [login, login]
    assert "pull-token" not in f"{output}{dashboard}{[create['env'] for create in creates]}"
    assert not any(b"pull-token" in file.read_bytes() for file in deployment.directory.glob("*.*"))

    kill_process_group(serve)  # frees the port, so the fleet's workers would connect to the trial
    assert "has instances that connect to this address" in deployment.run_cli("trial").stderr
