import pytest

from neurun.conformance import all_cases
from tests.acl_cl.support import require_device
from tests.conformance.declines import DECLINERS, declined_by, pinned

CASES = all_cases()


@pytest.mark.parametrize("decliner", DECLINERS)
def test_the_declined_cases_are_the_pinned_ones(decliner):
    cases = CASES
    if decliner == "acl_cl":
        require_device()
        # Whether float64 is declined is up to the device.
        cases = [case for case in CASES if all(x.dtype != "float64" for x in case.graph.read_counts)]
    declined, pins = declined_by(decliner, cases), pinned(decliner, cases)
    assert sorted(declined - pins) == [], "newly declined; if that is meant, run python -m tests.conformance.declines"
    assert sorted(pins - declined) == [], "newly accepted; run python -m tests.conformance.declines"
