import pytest

from prefixhunter.api.examples import DETECTION


@pytest.fixture
def announce():
    """`announce(live, **changes)` makes a service report a detection, and returns the event."""

    def report(live, **changes):
        detection = DETECTION.model_copy(update=changes)
        return live.service.runner.command(lambda engine: engine.report(detection)).result()[-1]

    return report
