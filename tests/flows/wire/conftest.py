import pytest

from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.settings import WireSettings


@pytest.fixture
def decoder():
    return Decoder(WireSettings())
