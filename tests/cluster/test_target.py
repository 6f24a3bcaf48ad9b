"""These only read settings; nothing is contacted."""

from pathlib import Path

import pytest

from presmoke.cluster.target import Existing, Tls, choose_target
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError

FILE = Path(__file__)
TLS = {"tls_ca": FILE, "tls_cert": FILE, "tls_key": FILE}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"hosts": ("local:0",)}, 'N from 1 to 64, not "local:0"'),
        ({"hosts": ("local:many",)}, "expected local:N"),
        ({"hosts": ("local:2", "alpha")}, "cannot be combined"),
        ({"hosts": ("-v",)}, "'-v' is not the name of a host"),
        ({"hosts": ("alpha",), "ssh_config": FILE / "no"}, "--ssh-config: .* does not exist"),
        ({"hosts": ("alpha",), "scheduler": "localhost:1"}, "--hosts and --scheduler are both"),
        ({"scheduler": "localhost"}, "expected tls://HOST:PORT"),
        ({"scheduler": "tcp://localhost:port"}, "expected tls://HOST:PORT"),
        ({"scheduler": "ws://localhost:1"}, "expected tls://HOST:PORT"),
        ({"scheduler": "tls://localhost:1"}, "needs --tls-ca"),
        ({"scheduler": "localhost:1", "tls_ca": FILE}, "also needs --tls-cert and --tls-key"),
        ({"scheduler": "tcp://localhost:1", **TLS}, "would not use the TLS files"),
        ({"scheduler": "dask.invalid:8786"}, "is unencrypted"),
    ],
)
def test_bad_settings_are_explained(given, message):
    with pytest.raises(PresmokeError, match=message):
        choose_target(Settings(given))


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_loopback_needs_no_encryption(host):
    assert choose_target(Settings({"scheduler": f"{host}:1"})) == Existing(f"tcp://{host}:1", None)


def test_tls_files_make_a_bare_address_a_tls_one():
    target = choose_target(Settings({"scheduler": "localhost:1", **TLS}))
    assert target == Existing("tls://localhost:1", Tls(*[str(FILE)] * 3))
