import io
import json
from urllib.parse import urlsplit

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse
from typer.testing import CliRunner

from tests.demand.fake_curio import FakeCurioDatabase
from tests.relay.harness import install_snap_key
from tests.support.asgi_server import serve_app
from tests.support.fake_llm import FakeLlm, make_error_response, make_text_response, make_tool_call
from tests.support.postgres import database_url, postgres  # noqa: F401
from tests.support.processes import create_deployment, find_free_port
from vastfleet.cli.doctor import run_all_checks
from vastfleet.cli.main import app
from vastfleet.common.errors import InvalidInputError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.relay.curio_layer import render_layer
from vastfleet.server.image_registry import check_login


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    with create_deployment(tmp_path) as deployment:
        for name in ("VAST_API_KEY", "HOME"):
            monkeypatch.setenv(name, deployment.env[name])
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
        monkeypatch.setenv("FIL_PROOFS_PARAMETER_CACHE", str(tmp_path / "parameters"))
        yield deployment


async def run_doctor(deployment, layer=None):
    results = await run_all_checks(deployment.config_path, layer and io.BytesIO(layer.encode()))
    return {each.check: f"{each.status}: {each.detail} {each.remediation}" for each in reversed(results)}


def get_failures(results):
    return {check: text for check, text in results.items() if text.startswith("fail")}


def get_unused_url():
    return f"http://127.0.0.1:{find_free_port()}"


def set_relay_mode(deployment):
    deployment.update_settings(workload={"mode": "relay"}, relay={"control": f"127.0.0.1:{find_free_port()}"})
    install_snap_key(deployment)


def test_valid_setup_passes_without_spending_or_writing(deployment):
    result = deployment.run_cli("doctor", "--json")

    assert result.returncode == 0, result.stdout
    statuses = {each["check"]: each["status"] for each in json.loads(result.stdout)["checks"]}
    valid = dict.fromkeys(("settings", "database", "vast.ai key", "credit", "offers", "public URL"), "ok")
    assert statuses == {**valid, "demand": "ok", "model": "skip", "alerts": "warn", "telegram": "skip"}
    assert deployment.emulator.counts.keys() == {"list", "search", "user", "charges"}
    assert list(deployment.directory.iterdir()) == [deployment.config_path]


def test_all_failures_are_reported_with_exit_status_1(deployment):
    deployment.env["VAST_API_KEY"] = "a-wrong-key"
    deployment.update_settings(server={"public_url": get_unused_url()})

    result = deployment.run_cli("doctor")

    assert (result.returncode, result.stderr) == (1, "Error: these checks failed: vast.ai key, public URL\n")
    assert "FAIL  vast.ai key  vast.ai rejected the API key" in result.stdout
    assert "a-wrong-key" not in result.stdout


@pytest.mark.parametrize(
    ("sections", "check", "expected"),
    [
        ({"limits": {"max_spend": 1}}, "settings", "did you mean"),
        ({"workload": {"image": ""}}, "settings", "workload.image: required"),
        ({"workload": {"image": "example/job:1\u00a0"}}, "settings", "no spaces"),
        ({"workload": {"run": "prover\u00a0work"}}, "settings", "no-break space"),
        ({"workload": {"min_ram_gb": 9000}}, "offers", "min_ram_gb = 9000"),
        ({"limits": {"max_cost_per_proof": 0.0001}}, "offers", "max_cost_per_proof"),
        ({"limits": {"max_spend_per_hour": 0.1}}, "offers", "max_spend_per_hour"),
        ({"fleet": {"database": "sqlite:///no/such/directory.db"}}, "database", "Create its directory"),
        ({"fleet": {"pilot": "agent"}}, "model", "Set agent.base_url"),
        ({"alerts": {"watchdog_url": "hc/ping"}}, "settings", "write a full URL"),
    ],
)
async def test_invalid_setting_fails_only_its_check_with_remediation(deployment, sections, check, expected):
    deployment.update_settings(**sections)

    ((failed, text),) = get_failures(await run_doctor(deployment)).items()

    assert failed == check
    assert expected in text


async def test_unreachable_services_fail_their_checks_without_leaking_password(deployment):
    database = f"postgresql://fleet:hush-hush@127.0.0.1:{find_free_port()}/fleet"
    demand = {"source": "http", "url": get_unused_url()}
    deployment.update_settings(fleet={"database": database}, vast={"url": get_unused_url()}, demand=demand)

    failed = get_failures(await run_doctor(deployment))

    assert failed.keys() == {"database", "vast.ai key", "demand"}
    assert "Check vast.url" in failed["vast.ai key"]
    assert "hush-hush" not in str(failed)


async def test_missing_scope_zero_credit_and_unknown_instance_are_reported(deployment):
    foreign, app = (
        deployment.emulator.create_foreign_instance("prover-trial:0123456789ab:0a0a"),
        deployment.emulator.create_app(),
    )
    deployment.world.account.set_credit(0)

    async def reject_billing_read(scope, receive, send):
        rejection = JSONResponse({"error": "auth_error", "msg": "Your key lacks the permission"}, 401)
        await (rejection if "charges" in scope.get("path", "") else app)(scope, receive, send)

    with serve_app(reject_billing_read) as url:
        deployment.update_settings(vast={"url": url})
        results = await run_doctor(deployment)

    assert results["vast.ai key"].startswith("fail: the key lacks the scope billing_read In")
    assert "nothing can be rented" in get_failures(results)["credit"]
    assert f"#{foreign.id}" in results["stray boxes"]


async def test_public_url_is_probed_against_running_manager(deployment):
    deployment.update_settings(demand={"target_proofs_hr": 0})
    deployment.start_manager()
    assert (await run_doctor(deployment))["public URL"].startswith("ok")

    deployment.update_settings(server={"public_url": f"http://{deployment.sections['server']['listen']}"})
    assert "leads to the operator routes" in get_failures(await run_doctor(deployment))["public URL"]


async def test_model_check_requires_a_tool_call(deployment):
    llm = FakeLlm(make_tool_call("list_offers"), make_text_response("Hello."), make_error_response(401, "no such key"))
    with llm.serve_http() as base_url:
        deployment.update_settings(agent={"base_url": base_url})

        assert (await run_doctor(deployment))["model"].startswith("ok")
        assert "Enable tool calling" in get_failures(await run_doctor(deployment))["model"]
        assert "VASTFLEET_LLM_API_KEY" in get_failures(await run_doctor(deployment))["model"]


async def test_each_channel_gets_test_notification_and_watchdog_is_not_pinged(deployment):
    received = {}

    async def handle_webhook(scope, receive, send):
        if scope["type"] == "http":
            received[scope["path"]] = await Request(scope, receive).body()
            await JSONResponse({}, 200 if scope["path"] == "/good" else 403)(scope, receive, send)

    with serve_app(handle_webhook) as url:
        channels = [f"json://{urlsplit(url).netloc}/{path}" for path in ("good", "secret-token")]
        deployment.update_settings(alerts={"notify": channels, "watchdog_url": f"{url}/ping"})
        results = [each for each in await run_all_checks(deployment.config_path, None) if each.check == "alerts"]

    assert [each.status for each in results] == ["ok", "fail"]
    assert received.keys() == {"/good", "/secret-token"}
    assert b"prover: a test" in received["/good"]
    assert "secret-token" not in str(results)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("MaxPending = 160", "", "MaxPending is 10, under the 160"),
        ('"390m"', '"30m0s"', "ProveTimeout is 30m0s"),
        ("127.0.0.1:9820", "", '[Cuzk] Address is ""'),
        ("EnableWindowPost = false", "EnableWindowPost = true", "EnableWindowPost is on"),
        ("true", "false", "none of EnablePoRepProof"),
        ("[Cuzk]", "[Cuzk", "not a Curio layer: invalid TOML at line"),
    ],
)
async def test_layer_check_fails_on_value_that_limits_the_fleet(deployment, old, new, expected):
    set_relay_mode(deployment)
    valid = render_layer(ConfigDirectory.from_file(deployment.config_path).settings, market=False)

    assert expected in get_failures(await run_doctor(deployment, valid.replace(old, new)))["Curio's layer"]


@pytest.mark.parametrize(
    ("extra_line", "expected"), [("", "fits the fleet"), ("enablewindowpost = true", "EnableWindowPost is on")]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_layer_keys_ignore_case_and_byte_order_mark(deployment, extra_line, expected, encoding):
    deployment.update_settings(workload={"mode": "node", "secrets": ["HOME"]})
    layer = f'\ufeff[subsystems]\nenableporepproof = true\n{extra_line}\n[CUZK]\naddress = "127.0.0.1:9820"\n'
    arguments = ["doctor", "--json", "--layers", "-", "--config", str(deployment.config_path)]
    checks = json.loads(CliRunner().invoke(app, arguments, input=layer.encode(encoding)).stdout)["checks"]
    assert expected in next(each["detail"] for each in checks if each["check"] == "Curio's layer")


async def test_market_layer_check_agrees_with_curio_layer_command(deployment):
    set_relay_mode(deployment)
    deployment.update_settings(demand={"target_proofs_hr": 10})
    printed = CliRunner().invoke(app, ["curio-layer", "--market", "--config", str(deployment.config_path)])
    assert "Set demand.target_proofs_hr to 40" in printed.stderr
    assert "Set demand.target_proofs_hr to 40" in (await run_doctor(deployment, printed.stdout))["Curio's layer"]

    deployment.update_settings(demand={"target_proofs_hr": 40})
    assert (await run_doctor(deployment, printed.stdout))["Curio's layer"].startswith("ok")
    too_large = printed.stdout.replace("MaxPending = 12", "MaxPending = 160")
    failure = get_failures(await run_doctor(deployment, too_large))["Curio's layer"]
    assert "MaxPending is 160, over the 12" in failure
    assert "`vastfleet curio-layer --market |" in failure


async def test_missing_grants_are_printed_as_runnable_statements(deployment, database_url):  # noqa: F811
    async def get_demand_results():
        return [each for each in await run_all_checks(deployment.config_path, None) if each.check == "demand"]

    with FakeCurioDatabase(database_url) as database:
        deployment.update_settings(demand={"source": "curio", "url": database.create_released_login("reader")})
        reading, warning = await get_demand_results()
        assert (reading.status, warning.status) == ("ok", "warn")
        database.execute_sql(warning.remediation.partition("\n")[2])
        assert await get_demand_results() == [reading]


async def test_layers_are_read_from_curio_database_when_permitted(deployment, database_url):  # noqa: F811
    set_relay_mode(deployment)
    deployment.update_settings(
        demand={"source": "curio", "url": database_url}, relay={"command": "curio run --layers=a,b"}
    )
    with FakeCurioDatabase(database_url) as database:
        results = await run_doctor(deployment)
        assert results["demand"].startswith("ok: 0 queued")
        assert "run `vastfleet relay`" in results["relay"]
        assert "curio config get b | vastfleet doctor --layer -" in results["Curio's layer"]

        database.execute_sql("CREATE TABLE harmony_config (title text, config text)")
        database.execute_sql("INSERT INTO harmony_config VALUES ('base', 'Cuzk.MaxPending = 1'), ('a', '')")
        assert "no layer called b" in get_failures(await run_doctor(deployment))["Curio's layer"]

        valid = render_layer(ConfigDirectory.from_file(deployment.config_path).settings, market=False)
        database.execute_sql(f"INSERT INTO harmony_config VALUES ('b', '{valid}')")
        assert not get_failures(await run_doctor(deployment))


@pytest.mark.parametrize(
    ("image", "registry", "expected"),
    [
        ("team/prover:1", "docker.io", "docker.io"),
        ("prover:1", "https://index.docker.io/v1/", "docker.io"),
        ("registry.example.com:5000/prover", "registry.example.com:5000", "registry.example.com:5000"),
    ],
)
def test_image_login_for_the_image_registry_is_accepted(monkeypatch, image, registry, expected):
    monkeypatch.setenv("VASTFLEET_IMAGE_LOGIN", f"-u me -p pull-token {registry}")
    assert check_login(image) == expected


@pytest.mark.parametrize(
    ("image", "registry", "expected"),
    [
        ("registry.example.com/prover", "docker.io", "is not for registry.example.com"),
        ("team/prover:1", "", "must be `-u USER -p TOKEN REGISTRY`"),
    ],
)
def test_invalid_image_login_is_rejected_without_quoting_its_token(monkeypatch, image, registry, expected):
    monkeypatch.setenv("VASTFLEET_IMAGE_LOGIN", f"-u me -p pull-token {registry}")
    with pytest.raises(InvalidInputError, match=expected) as error:
        check_login(image)
    assert "pull-token" not in str(error.value)
