"""Measures requests to a model as a server's cache sees them, in the agent's own estimate of tokens."""

import json
from itertools import pairwise, takewhile

from vastfleet.agent.formatting import estimate_tokens


def render_request(request):
    """Chat templates put the tools after the system message."""
    system, *messages = request["messages"]
    turns = (f"<|{each['role']}|>\n{each['content']}{each.get('tool_calls', '')}" for each in messages)
    return "\n".join([system["content"], json.dumps(request["tools"]), *turns])


def measure_prompts(requests):
    """Return the tokens of each run's first request, and the fraction that each shares with the run before."""
    prompts = [render_request(request) for request in requests if request["messages"][-1]["role"] == "user"]
    shares = [estimate_tokens(get_common_prefix(*pair)) / estimate_tokens(pair[1]) for pair in pairwise(prompts)]
    return [estimate_tokens(prompt) for prompt in prompts], shares


def get_common_prefix(first, second):
    return "".join(left for left, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
