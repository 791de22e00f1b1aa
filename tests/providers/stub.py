"""A VastClient with scripted responses."""

import json

import httpx2

from vastfleet.domain.provider import CreateRequest, OfferQuery
from vastfleet.providers.vast.client import VastClient
from vastfleet.sim.clock import START_TIME, SimClock

URL = "http://127.0.0.1"
KEY = "account-key-0123456789"
QUERY = OfferQuery(
    disk_gb=300,
    min_ram_mb=200_000,
    min_gpu_ram_mb=24_000,
    min_cores=16,
    min_down_mbps=500,
    min_reliability=0.98,
    min_cuda=12.2,
    min_duration=172_800,
    verified_only=True,
)
CREATE_REQUEST = CreateRequest(
    offer_id=11,
    label="fleet-a1",
    image="example/worker:1",
    disk_gb=300,
    script="exec worker",
    env={"TOKEN": 'worker-"token"-0123'},
    image_login="-u robot -p hunter2 registry.example",
)


def make_response(status=200, headers=None, **body):
    return httpx2.Response(status, headers=headers, json=body)


def make_rate_limit_response(headers=None):
    return httpx2.Response(429, headers=headers, text="API requests too frequent")


class Stub:
    """Returns `responses` in order, then repeats the last. Each is a response, an exception or a request handler."""

    def __init__(self, *responses, key=KEY, url=URL):
        self.responses = responses
        self.requests = []
        self.times = []
        self.clock = SimClock()
        self.client = VastClient(url, key, self.clock, httpx2.MockTransport(self._handle_request))

    async def call(self, name, *args, **options):
        return await self.clock.run_until_complete(getattr(self.client, name)(*args, **options))

    def get_request(self, index=-1):
        request = self.requests[index]
        body = json.loads(request.content) if request.content else None
        return request.method, request.url.path, dict(request.url.params), body

    def _handle_request(self, request):
        response = self.responses[min(len(self.requests), len(self.responses) - 1)]
        self.requests.append(request)
        self.times.append(self.clock.now() - START_TIME)
        if isinstance(response, Exception):
            raise response
        return response(request) if callable(response) else response
