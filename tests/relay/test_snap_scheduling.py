"""Snap calls before the key is loaded, during verification, and after an invalid proof."""

from dataclasses import replace

import pytest

from tests.relay.harness import make_prove_response
from tests.relay.scheduler_harness import SchedulerHarness
from tests.support.fake_cuzk import FAILED, encode_message, parse_prove_result
from vastfleet.common.units import HOUR, MINUTE


class VerifyingHarness(SchedulerHarness):
    """The test decides when each verification ends, and its result."""

    def __init__(self, names="ab", **changes):
        super().__init__(names, has_key=False, **changes)
        self.results = []
        self.scheduler.unblock_snaps(self.results.append, self.now)

    def finish_verification(self, *, is_valid):
        result = self.results.pop(0)
        self.scheduler.finish_verification(result, self.now, is_valid=is_valid)
        if self.responses[result.lease.call]:
            self.close_call(result.lease.call)

    def prove_next(self, name, *, is_valid):
        self.submit_result(self.acquire_lease(name))
        self.finish_verification(is_valid=is_valid)


def test_snap_is_neither_leased_nor_demand_until_key_is_loaded():
    harness = SchedulerHarness(has_key=False)
    snap, porep = harness.open_call("snap-1-1"), harness.open_call("porep-1-1")
    reading = harness.reading
    assert (reading.queued, len(reading.backlog), reading.snap_backlog, reading.stuck) == (1, 1, (), 1)
    harness.request_lease("a"), harness.request_lease("b")
    assert [lease.call for lease in harness.granted] == [porep]
    harness.scheduler.unblock_snaps(print, harness.now)
    assert ([lease.call for lease in harness.granted], harness.reading.stuck) == ([porep, snap], 0)


def test_verified_snap_does_not_wait_for_trusted_machine():
    harness = VerifyingHarness(b={"is_trusted": True})
    call = harness.open_call("snap-1-1")
    assert harness.acquire_lease("a").call is call


def test_unverified_snap_gets_length_check():
    harness = SchedulerHarness()
    call = harness.open_call("snap-1-1")
    harness.submit_result(harness.acquire_lease("a"), proof=bytes(1920))
    harness.submit_result(harness.acquire_lease("b"), proof=bytes(3072))
    assert [parse_prove_result(response).proof for response in harness.responses[call]] == [bytes(3072)]
    assert harness.get_outcomes() == [("a", "failed"), ("b", "delivered")]


def test_result_under_verification_survives_lease_expiry_and_repeats():
    harness = VerifyingHarness()
    call = harness.open_call("snap-1-1")
    harness.submit_result(lease := harness.acquire_lease("a"))
    harness.submit_result(lease, proof=b"another")
    harness.scheduler.release_lease("a", lease.id, harness.now)
    del harness.workers["a"]
    harness.advance_time(HOUR, renewing=False)
    assert (harness.responses[call], harness.acquire_lease("b"), len(harness.results)) == ([], None, 1)
    assert (harness.reading.queued, harness.reading.running) == (0, 1)
    harness.finish_verification(is_valid=True)
    assert harness.responses[call] == [make_prove_response(harness.requests[call])]
    assert harness.get_outcomes() == [("a", "delivered")]


def test_response_with_verified_proof_omits_other_fields_from_worker():
    harness = VerifyingHarness()
    call = harness.open_call("snap-1-1")
    expected = make_prove_response(harness.requests[call])
    invalid_utf8 = encode_message({1: encode_message({4: b"\xff"})})  # Curio would reject the whole message
    harness.scheduler.submit_result("a", harness.acquire_lease("a").id, expected + invalid_utf8, harness.now)
    harness.finish_verification(is_valid=True)
    assert harness.responses[call] == [expected]


@pytest.mark.parametrize("is_valid", [True, False])
def test_call_cancelled_during_verification_is_not_answered_or_retried(is_valid):
    harness = VerifyingHarness()
    call = harness.open_call("snap-1-1")
    harness.submit_result(harness.acquire_lease("a"))
    harness.close_call(call)
    harness.finish_verification(is_valid=is_valid)
    assert (harness.responses[call], harness.acquire_lease("b"), harness.get_outcomes()) == ([], None, [])


@pytest.mark.parametrize(("machine_id", "outcome"), [(ord("b"), "rejected"), (ord("a"), "failed")])
def test_invalid_proof_is_rejected_only_after_another_machine_succeeds(machine_id, outcome):
    harness = VerifyingHarness()
    harness.workers["b"] = replace(harness.workers["b"], machine_id=machine_id)
    call = harness.open_call("snap-1-1")
    harness.prove_next("a", is_valid=False)
    assert (harness.responses[call], harness.get_outcomes(), harness.acquire_lease("a")) == ([], [], None)
    harness.advance_time(2)
    harness.prove_next("b", is_valid=True)
    assert harness.get_outcomes() == [("a", outcome), ("b", "delivered")]


def test_invalid_proofs_from_several_machines_are_not_rejections():
    harness = VerifyingHarness("abc")
    harness.open_call("snap-1-1")
    for name in "abc":
        harness.prove_next(name, is_valid=name == "c")
    assert harness.get_outcomes() == [("a", "failed"), ("b", "failed"), ("c", "delivered")]
    assert harness.scheduler.journal.get_correlated_machine_ids(harness.now + 2 * HOUR) == []


@pytest.mark.parametrize(("names", "suspect_ids"), [("a", ["a"]), ("ab", [])])
def test_repeated_invalid_proofs_replace_one_instance_but_not_several(names, suspect_ids):
    harness = VerifyingHarness(names)
    for number in range(10):
        harness.open_call(f"snap-1-{number}")
    for name in names:
        for _ in range(10):
            harness.prove_next(name, is_valid=False)
    response = harness.sync_state()
    assert (list(response.suspect_workers), response.failing_workers, response.proofs) == (suspect_ids, {}, [])


def test_input_that_is_invalid_everywhere_fails_call_without_penalty():
    harness = VerifyingHarness("abcd")
    call = harness.open_call("snap-1-1")
    for name in "abcd":
        harness.advance_time(MINUTE)
        harness.prove_next(name, is_valid=False)
    (result,) = map(parse_prove_result, harness.responses[call])
    assert (result.status, result.proof, harness.get_outcomes()) == (FAILED, b"", [])


def test_repeated_request_does_not_reject_verified_proof():
    harness = VerifyingHarness()
    harness.open_call("snap-1-1")
    harness.prove_next("a", is_valid=True)
    harness.open_call("snap-1-1")
    assert harness.get_outcomes() == [("a", "delivered")]


@pytest.mark.parametrize(("is_rate_estimated", "expected_minutes"), [(False, 36), (True, 72)])
def test_snap_lease_timeout_allows_for_longer_proof_and_unmeasured_rate(is_rate_estimated, expected_minutes):
    harness = SchedulerHarness("a", a={"proof_kind": "snap", "is_rate_estimated": is_rate_estimated})
    harness.open_call("snap-1-1")

    assert harness.acquire_lease("a").expires_at - harness.now == pytest.approx(expected_minutes * MINUTE)
