"""An upgraded manager recognises a released manager's instances by their labels and worker tokens."""

from vastfleet.config.identity import FleetIdentity

LAUNCH_ID = "e215fc3d-9757-4d55-8f06-7316025fc961"
RELEASED_LABEL = "prover:0123abcd:e215fc3d-9757-4d55-8f06-7316025fc961"
RELEASED_TOKEN = f"{LAUNCH_ID}.c7632f47a679398e0777c78421ba60764a6988edeb1a2cfe31488b7911f659c9"


def test_label_and_token_formats_are_unchanged():
    identity = FleetIdentity("0123abcd", "a-fleet-secret")

    assert identity.build_label("prover", LAUNCH_ID) == RELEASED_LABEL
    assert identity.create_token(LAUNCH_ID) == RELEASED_TOKEN
    assert identity.parse_label(RELEASED_LABEL) == LAUNCH_ID
    assert identity.verify_token(RELEASED_TOKEN) == LAUNCH_ID
