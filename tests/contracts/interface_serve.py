"""Extracts contracts from one session with a real `serve` and relay, a scripted model and one manual worker."""

import json
import re
import sys
from contextlib import contextmanager

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.contracts.interface_contract import Contract
from tests.relay.harness import create_relay_deployment, make_prove_response, wait_for_workers
from tests.support.asgi_server import serve_app
from tests.support.fake_cuzk import make_prove_request
from tests.support.fake_llm import FakeLlm, get_prompt, make_tool_call
from tests.support.processes import wait_until
from tests.support.simulation import TOKEN

# The worker and relay applications do not publish their OpenAPI documents, so the process is started with them on.
RUN_WITH_OPENAPI = """
import fastapi, runpy
initialize = fastapi.FastAPI.__init__
fastapi.FastAPI.__init__ = lambda self, **options: initialize(self, **options | {"openapi_url": "/openapi.json"})
runpy.run_module("vastfleet", run_name="__main__")
"""
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
PAGE_PATHS = ("/", "/fleet", "/offers", "/machines", "/agent", "/costs", "/settings", "/events", "/log")


def extract_serve_session(directory):
    llm = FakeLlm()
    sections = {
        "demand": {"target_proofs_hr": 0},
        "timeouts": {"heartbeat": "10m"},
        "relay": {"command": "false"},  # exits at once, so that the relay reports an alert condition
    }
    with (
        llm.serve_http() as llm_url,
        create_relay_deployment(directory, agent={"base_url": llm_url}, **sections) as deployment,
    ):
        session = ServeSession(deployment, llm)
        session.start_process("relay", deployment.control)
        with session.record_relay_traffic() as proxy_url:
            deployment.update_settings(relay={"control": proxy_url.removeprefix("http://")})
            session.start_process("serve", deployment.http.base_url)
            session.run_scenario()
    return session.contracts.values()


class ServeSession:
    def __init__(self, deployment, llm):
        self.deployment, self.llm, self.contracts = deployment, llm, {}

    def get_contract(self, name):
        return self.contracts.setdefault(name, Contract(name))

    def get_json(self, path):
        return self.deployment.http.get(path).raise_for_status().json()

    def start_process(self, command, url):
        arguments = [sys.executable, "-c", RUN_WITH_OPENAPI, command, "--config", str(self.deployment.config_path)]
        process = self.deployment.spawn_process(command, arguments, self.deployment.env)
        wait_until(lambda: process.poll() is not None or httpx2.get(url, trust_env=False))
        assert process.poll() is None, self.deployment.read_log(command)

    def run_command(self, command, *arguments):
        result = self.deployment.run_cli(*command.split(), *arguments, "--json")
        assert result.stdout, f"`{command} --json` printed nothing: {result.stderr}"
        output = json.loads(result.stdout)
        self.get_contract("serve_commands_json").add_json_keys(command, output)
        return output

    @contextmanager
    def record_relay_traffic(self):
        """Yield the URL of a proxy to the relay that records the JSON keys in both directions."""
        contract = self.get_contract("relay_messages")
        client = httpx2.AsyncClient(base_url=self.deployment.control, timeout=60, trust_env=False)

        async def forward_request(request):
            body = await request.body()
            response = await client.request(
                request.method, request.url.path, params=request.url.query, content=body, headers=AUTHORIZATION
            )
            route = f"{request.method} {re.sub('[0-9a-f-]{36}', '{uuid}', request.url.path)}"
            contract.add(route, *(f"query {name}" for name in request.query_params))
            for direction, content in (("request", body), ("response", response.content)):
                if content.startswith(b"{"):
                    contract.add_json_keys(f"{route} {direction}", json.loads(content))
            return Response(response.content, response.status_code, response.headers)

        with serve_app(Starlette(routes=[Route("/{path:path}", forward_request, methods=["GET", "POST"])])) as url:
            yield url

    def run_scenario(self):
        wait_until(lambda: self.get_json("/api/offers")["offers"] and self.get_json("/api/summary")["listing_fresh"])
        self.run_command("launch", self.run_command("offers")["offers"][0]["offer_id"])
        (worker,) = wait_for_workers(self.deployment, 1)
        self.record_openapi(worker)
        self.record_worker_responses(worker)
        self.record_reports(worker)
        self.record_metrics()
        self.record_pages(worker)
        self.record_agent()
        self.record_actions(worker)
        self.record_events()

    def record_openapi(self, worker):
        self.get_contract("openapi_operator").add_openapi(self.get_json("/openapi.json"))
        self.get_contract("openapi_worker").add_openapi(worker.http.get("/openapi.json").json())
        self.get_contract("openapi_relay").add_openapi(self.get_json(f"{self.deployment.control}/openapi.json"))

    def record_worker_responses(self, worker):
        contract = self.get_contract("untyped_responses")

        def post_report(path, **body):
            contract.add_json_keys(f"POST {path}", worker.post_json(path, **body).raise_for_status().json())

        for path in ("/register", "/param-done", "/bench-done", "/running"):
            post_report(path, rate=40)
        post_report("/heartbeat", busy=True, completed=0, step="run")
        contract.add_json_keys(
            "GET /runner-id", worker.http.get("/runner-id", params={"uuid": worker.launch_id}).json()
        )
        worker.http.post("/api/log-push", content="a log line\n").raise_for_status()

        pending_call = self.deployment.prove.future(make_prove_request("porep-1-1"))
        (batch,) = wait_until(lambda: self.get_json(f"{self.deployment.control}/reading")["backlog"])
        # A batch is an array: one proof, its arrival time, and no deadline.
        self.get_contract("relay_messages").add("GET /reading batch", f"[{batch[0]}, time, {batch[2]}]")
        lease = wait_until(lambda: (response := worker.post_json("/work/lease")).status_code == 200 and response)
        contract.add("POST /work/lease headers", *(name for name in lease.headers if name.startswith("x-")))
        post_report("/work/renew", leases=[lease.headers["x-lease"]])
        assert worker.submit_result(lease.headers["x-lease"], make_prove_response(lease.content)) == 200
        pending_call.result(60)
        wait_until(lambda: self.get_json("/api/proofs"))
        contract.add_json_keys("worker error", worker.http.post("/heartbeat", json={}).json())
        contract.add_json_keys("operator error", self.deployment.http.get("/api/instances/1").json())

    def record_reports(self, worker):
        wait_until(lambda: self.get_json("/api/alerts"))
        self.run_command("set", "max_instances=7")
        self.run_command("note", 1, "a note", "--stance", "prefer")
        for command in ("status", "plan"):
            self.run_command(command)
        self.run_command("logs", worker.provider_instance_id)
        checks = self.run_command("doctor")["checks"]
        self.get_contract("serve_commands_json").add("doctor check names", *(check["check"] for check in checks))
        contract = self.get_contract("untyped_responses")
        contract.add_json_keys("GET /api/settings", self.get_json("/api/settings"))
        contract.add("GET /api/costs.csv header", self.deployment.http.get("/api/costs.csv").text.splitlines()[0])
        contract.add("costs --csv header", self.deployment.run_cli("costs", "--csv").stdout.splitlines()[0])

    def record_metrics(self):
        contract = self.get_contract("metrics")
        for family in text_string_to_metric_families(self.deployment.http.get("/metrics").text):
            if family.name.startswith("vastfleet_"):
                contract.add(family.name, family.type)
                for sample in family.samples if family.samples and family.samples[0].labels else ():
                    contract.add(family.name, f"labels({' '.join(sorted(sample.labels))})")
                    enum_labels = sample.labels.keys() & {"state", "cause", "pilot"}
                    contract.add(family.name, *(f"{name}={sample.labels[name]}" for name in enum_labels))

    def record_pages(self, worker):
        paths = {path: path for path in PAGE_PATHS}
        paths |= {"/fleet/{key}": f"/fleet/{worker.launch_id}", "/machines/{key}": "/machines/1"}
        with httpx2.Client(base_url=self.deployment.http.base_url, timeout=60, trust_env=False) as browser:
            browser.get(self.deployment.http.post("/api/login-link").json()["path"])
            for template, path in paths.items():
                self.get_contract("pages").add(template, f"status={browser.get(path).status_code}")

    def record_agent(self):
        self.llm.queue_responses(make_tool_call("remember", text="Power is cheap at night."))
        self.run_command("say", "Remember that power is cheap at night.")
        self.run_command("approve", self.run_command("approvals")[0]["id"])
        self.run_command("memories")
        contract = self.get_contract("agent_tools")
        request = self.llm.requests[-1]
        for tool in request["tools"]:
            schema = tool["function"]["parameters"]
            contract.add_schema(tool["function"]["name"], schema, schema, is_input=True)
        contract.add("prompt flags", *re.findall(r"(\w+)=(?:true|false)", get_prompt(request)))

        self.run_command("set", "pilot=operator")
        for command in ("decline", "approve"):
            arguments = {"machine_id": 9, "stance": "avoid", "hours": 1, "reason": "a reason"}
            self.deployment.http.post("/api/tool-calls", json={"name": "set_machine_stance", "arguments": arguments})
            self.run_command(command, self.run_command("approvals")[0]["id"])

    def record_actions(self, worker):
        self.run_command("set", "target_proofs_hr=200")
        wait_until(lambda: self.get_json("/api/plan")["actions"])
        self.run_command("pause")
        self.run_command("resume")
        wait_until(lambda: self.get_json("/api/plan")["actions"])
        self.run_command("plan --apply")
        self.run_command("set", "target_proofs_hr=0")
        self.run_command("drain", worker.provider_instance_id)
        self.run_command("start", worker.provider_instance_id)
        self.run_command("destroy", worker.provider_instance_id, "--force")
        wait_until(lambda: self.get_json("/api/costs")["rows"])
        self.run_command("costs")

    def record_events(self):
        wait_until(lambda: '"destroyed"' in self.deployment.read_log())
        contract = self.get_contract("events")
        for event in self.get_json("/api/events?limit=1000"):
            contract.add(f"{event['kind']} data", *event["data"])
        for line in self.deployment.read_log().splitlines():
            if line.startswith("{") and line.endswith("}") and "event" in (record := json.loads(line)):
                contract.add(f"{record['event']} log record", *record, f"logger={record['logger']}")
