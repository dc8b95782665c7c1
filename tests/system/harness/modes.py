"""Runs a test of the relay in more modes than the usual ones."""

import pytest

from .relay import MODES, Mode
from .tls import VERSIONS, TlsMode

TLS_MODES = [TlsMode("client"), TlsMode("server", mode=Mode("splice")),
             TlsMode("both", "1.2", Mode(mirror=True))]
KTLS_MARKS = [pytest.mark.vm, pytest.mark.ktls]


def modes(*, vm: bool = False, tls: bool = False, ktls: bool = False) -> pytest.MarkDecorator:
    """Decorates a test that uses the `relay` fixture. The test still runs in each of the MODES.

    vm    `./run test vm` runs its `relay kernel` mode on other kernels too
    tls   it also runs in each of the TLS_MODES
    ktls  it also runs with kernel TLS, here and under `./run test vm`
    """
    cases = [pytest.param(mode, marks=[pytest.mark.vm] if vm and mode.relay == "kernel" else [])
             for mode in MODES]
    if tls:
        cases += [pytest.param(mode, marks=pytest.mark.tls_mode) for mode in TLS_MODES]
    if ktls:
        cases += [pytest.param(TlsMode("both", version), marks=KTLS_MARKS, id=f"ktls-{version}")
                  for version in VERSIONS]
    return pytest.mark.parametrize("mode", cases, ids=str)
