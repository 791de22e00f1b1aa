"""The labels by which a rejection names its grounds."""

from vastfleet.common.errors import ActionRejectedError, RejectionReason, Rule


def test_every_rule_has_its_documented_number_and_label():
    assert [str(ActionRejectedError(rule, "x")) for rule in Rule] == [
        "Refused by rule 1 (ownership): x",
        "Refused by rule 2 (one create): x",
        "Refused by rule 3 (spend): x",
        "Refused by rule 4 (unknown): x",
        "Refused by rule 5 (work at risk): x",
        "Refused by rule 6 (disruption): x",
        "Refused by rule 8 (our side): x",
        "Refused by rule 9 (canary): x",
    ]


def test_rejection_reason_is_labelled_by_its_value():
    assert str(ActionRejectedError(RejectionReason.PENALIZED_MACHINE, "x")) == "Refused (bad host): x"
