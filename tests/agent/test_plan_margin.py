"""The margin within which an unattended run may depart from the plan."""

import pytest

from tests.planner.snapshots import build_offers, build_snapshot, build_steady_demand
from vastfleet.agent.tools.limits import check_launch, estimate_offer, find_planned_launch
from vastfleet.common.errors import ActionRejectedError
from vastfleet.common.units import MINUTE
from vastfleet.planner.plan import build_plan


def test_planned_bid_is_not_replaced_by_an_equal_offer_on_demand():
    offers = build_offers(40, min_bid=0.1)
    snapshot = build_snapshot([], offers, demand_state=build_steady_demand(200, waited_s=20 * MINUTE))
    plan = build_plan(snapshot)
    bid = find_planned_launch(plan.actions[0].offer.id, plan)
    other_offer = next(offer for offer in offers if find_planned_launch(offer.id, plan) is None)

    assert bid.bid
    check_launch(bid, snapshot, plan)
    with pytest.raises(ActionRejectedError, match="costs over 5% more than the plan"):
        check_launch(estimate_offer(other_offer.id, snapshot).build_launch("equal"), snapshot, plan)
