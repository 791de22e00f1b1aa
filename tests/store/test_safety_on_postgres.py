"""The safety tests that depend most on the store. VASTFLEET_TEST_STORE=postgresql runs all of them this way."""

import pytest

from tests.safety.test_ownership import (  # noqa: F401
    test_abandoned_create_is_destroyed_when_it_appears_in_listing,
    test_crash_during_create_leaves_exactly_one_instance,
    test_destroy_is_retried_across_restarts_and_bills_until_confirmed,
)
from tests.safety.test_spend import (  # noqa: F401
    test_ledger_matches_provider_bill_in_every_instance_state,
    test_pause_survives_restart_and_cancels_unsent_launches,
)

pytestmark = pytest.mark.usefixtures("simulations_on_postgres")
