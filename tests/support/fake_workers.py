"""Fake workers and an operator for a real manager process, with the outcome checked against the emulator."""

import json
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

import httpx2

from tests.support.processes import wait_until

_STEP_ROUTES = {"prepare": "/param-done", "benchmark": "/bench-done", "run": "/running"}


def make_fixed_size_settings(instance_count, **sections):
    """Return settings under which the planner launches `instance_count` instances, whichever offers it selects."""
    return {
        "limits": {"max_instances": instance_count, "max_spend_per_hour": 1000},
        "demand": {"target_proofs_hr": 100 * instance_count},
        **sections,
    }


@contextmanager
def run_periodically(job, interval_s):
    """Run `job` in a thread. HTTP errors are ignored; the first other exception is raised on exit."""
    stopped, errors = threading.Event(), []

    def run_until_stopped():
        while not stopped.wait(interval_s):
            try:
                job()
            except httpx2.HTTPError:
                continue
            except Exception as error:
                errors.append(error)

    (thread := threading.Thread(target=run_until_stopped, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
    if errors:
        raise errors[0]


@contextmanager
def run_fake_workers(world, *deployments, interval_s=0.5):
    """Report for every instance to whichever deployment responds. Yield the set of running instances' ids."""
    running_ids, launch_ids = set(), {}
    addresses = [deployment.sections["server"]["worker_listen"] for deployment in deployments]

    def post_report(instance, path, **body):
        headers = {"Authorization": f"Bearer {instance.env['VASTFLEET_WORKER_TOKEN']}"}
        try:
            return http.post(f"http://{addresses[0]}{path}", headers=headers, json=body).raise_for_status().json()
        except httpx2.TransportError:
            addresses.append(addresses.pop(0))
            raise

    def send_reports():
        for instance in list(world.instances.values()):
            with suppress(httpx2.HTTPStatusError):
                if instance.id in running_ids:
                    post_report(instance, "/heartbeat", uuid=launch_ids[instance.id], busy=True, completed=0)
                    continue
                registration = post_report(instance, "/register")
                launch_ids[instance.id] = registration["uuid"]
                post_report(instance, _STEP_ROUTES[registration["next"]], uuid=registration["uuid"], rate=40)
                if registration["next"] == "run":
                    running_ids.add(instance.id)

    with httpx2.Client(timeout=3, trust_env=False, verify=False) as http, run_periodically(send_reports, interval_s):
        yield running_ids


class AcknowledgementRecorder:
    """Records the requests to the emulator, and the changes that the manager has acknowledged."""

    def __init__(self, emulator, instance_count):
        self._world, self._instance_count = emulator.world, instance_count
        self._handle_request, emulator.handle_request = emulator.handle_request, self._record_request
        self._note_numbers = count()
        self.create_counts = Counter()
        self.acknowledged_notes, self.acknowledged_destroys = set(), set()
        self.requested_destroys = set()
        self.peak_instance_count = 0
        self.interceptor = None  # called with the request and `forward_request`

    def write_note(self, deployment):
        number = next(self._note_numbers)
        response = deployment.http.post(f"/api/machine-notes/{10**6 + number // 50}", json={"note": f"note {number}"})
        if response.is_success:
            self.acknowledged_notes.add(f"note {number}")
        return response

    def destroy_instance(self, deployment, provider_instance_id):
        self.requested_destroys.add(provider_instance_id)
        if deployment.http.post("/api/kill", json={"vast_id": provider_instance_id, "force": True}).is_success:
            self.acknowledged_destroys.add(provider_instance_id)

    def assert_consistent(self, deployment, timeout_s=120):
        """Wait for exactly `instance_count` running instances, then assert that no acknowledged change was lost."""

        def has_converged():
            response = deployment.http.get("/api/dashboard")
            instances = response.json()["instances"] if response.is_success else []
            states = {instance["vast_id"]: instance["state"] for instance in instances if not instance["destroyed_at"]}
            expected_states = dict.fromkeys(list(self._world.instances), "running")
            return len(states) == self._instance_count and states == expected_states

        try:
            wait_until(has_converged, timeout_s)
        except AssertionError as error:
            error.add_note("\n".join(event["message"] for event in deployment.http.get("/api/events").json()[-40:]))
            raise
        assert max(self.create_counts.values()) == 1, "a create was sent twice"
        assert self.peak_instance_count <= self._instance_count, f"{self.peak_instance_count} instances billed at once"
        assert not self.acknowledged_destroys & set(self._world.instances), "an acknowledged destroy was lost"
        stored_notes = {note["note"] for note in deployment.http.get("/api/machine-notes").json()}
        assert not self.acknowledged_notes - stored_notes, (
            f"acknowledged notes were lost: {self.acknowledged_notes - stored_notes}"
        )
        for instance_id in list(self._world.all_instances):
            response = deployment.http.get(f"/api/instances/{instance_id}")
            assert response.is_success, f"instance {instance_id} has no record"

    def _record_request(self, request):
        if is_create_request(request):
            self.create_counts[json.loads(request.body)["label"]] += 1
        return self.interceptor(request, self.forward_request) if self.interceptor else self.forward_request(request)

    def forward_request(self, request):
        response = self._handle_request(request)
        self.peak_instance_count = max(self.peak_instance_count, len(self._world.instances))
        return response


def is_create_request(request):
    return "/asks/" in request.path
