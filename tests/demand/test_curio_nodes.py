"""The relay's Curio node among the operator's other provers, on a real PostgreSQL."""

import pytest

from vastfleet.common.units import MINUTE

EXTERNAL = {"address": "gpu:12300", "layers": "base,seal,vast-relay-old"}
MARKET_TASKS = "PoRep,PSProve,bg:PShareRequest"


def add_running_poreps(cluster, owner, count):
    for _ in range(count):
        cluster.add_porep(task_id_porep=cluster.add_task("PoRep", owner))


@pytest.mark.parametrize(
    ("layers", "settings"),
    [
        ("base,vast-relay", {}),
        ("base,fleet,seal", {"command": "curio run --layers=fleet,seal"}),
        ("base,seal,fleet", {"command": "curio run --layer seal -l fleet"}),
        ("base,fleet", {"command": "start-curio.sh", "relay_layers": ["fleet"]}),
    ],
)
async def test_tasks_and_completions_of_external_prover_are_not_demand(cluster, layers, settings):
    add_running_poreps(cluster, cluster.add_machine(layers=layers), 1)
    add_running_poreps(cluster, cluster.add_machine(**EXTERNAL), 3)
    cluster.add_history()
    cluster.add_history(completed_by_host_and_port=EXTERNAL["address"])
    reading = await cluster.create_source(**settings).read_demand()
    assert (reading.queued, reading.running, reading.completed_total, reading.alert_conditions) == (0, 1, 1, ())
    assert [batch.proofs for batch in reading.backlog] == [1]


async def test_external_completion_stays_excluded_after_its_node_is_deleted(cluster):
    cluster.add_machine()
    external = cluster.add_machine(**EXTERNAL)
    cluster.add_history(completed_by_host_and_port=EXTERNAL["address"])
    source = cluster.create_source()
    await source.read_demand()
    cluster.execute_sql("DELETE FROM harmony_machines WHERE id = %s", external)
    assert (await source.read_demand()).completed_total == 0


async def test_dead_prover_external_encode_and_starting_node_still_count(cluster):
    cluster.add_machine()
    add_running_poreps(cluster, cluster.add_machine(heartbeat_age=4 * MINUTE, **EXTERNAL), 2)
    add_running_poreps(cluster, cluster.insert_row("harmony_machines", host_and_port="starting:12300"), 1)
    encoder = cluster.add_machine(address="encoder:12300", layers="base", tasks="UpdateEncode")
    cluster.add_snap(after_encode=False, task_id_encode=cluster.add_task("UpdateEncode", encoder))
    reading = await cluster.create_source().read_demand()
    assert (reading.queued, reading.stranded, reading.running, len(reading.upcoming)) == (2, 2, 1, 1)


async def test_unidentified_relay_node_counts_all_work_and_names_the_setting(cluster):
    cluster.enable_market()
    cluster.add_machine(heartbeat_age=4 * MINUTE, address="previous:12300")
    add_running_poreps(cluster, cluster.add_machine(layers="base,fleet", tasks=MARKET_TASKS), 3)
    cluster.add_history()
    reading = await cluster.create_source().read_demand()
    assert (reading.running, reading.completed_total, reading.keep_warm) == (3, 1, True)
    [condition] = reading.alert_conditions
    assert "set demand.relay_layers" in condition.message


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([], False),
        ([{}], False),
        ([{"tasks": MARKET_TASKS}], True),
        ([{"tasks": MARKET_TASKS, "heartbeat_age": 4 * MINUTE}], False),
        ([{}, {"tasks": MARKET_TASKS, **EXTERNAL}], False),
        ([{}, {"tasks": MARKET_TASKS, "address": "relay:12311", "layers": "base,vast-relay,vast-market"}], True),
    ],
)
async def test_market_keeps_instance_only_with_live_market_node_of_the_relay(cluster, nodes, expected):
    cluster.enable_market()
    for node in nodes:
        cluster.add_machine(**node)
    reading = await cluster.create_source().read_demand()
    assert (reading.keep_warm, reading.alert_conditions) == (expected, ())


@pytest.mark.parametrize(("wallet", "expected"), [("f1payee", True), (None, False)])
async def test_market_in_node_mode_needs_wallet_but_no_node(cluster, wallet, expected):
    # The market node is the instance, so none exists until one is launched.
    cluster.enable_market(wallet)
    assert (await cluster.create_source(mode="node").read_demand()).keep_warm is expected
