"""Uses a library with a known leak in its C code, which the argument names."""

import contextlib
import itertools
import os
import ssl
import sys
import time
from collections.abc import Callable

import ujson  # type: ignore[import]
from lxml import etree  # type: ignore[import]

Tick = Callable[[int], None]


def parse_new_names() -> Tick:
    """The parser's dictionary keeps every name of an element."""
    def tick(now: int) -> None:
        names = (f"<temperature_of_sensor_{now}_{i}/>" for i in range(60))
        etree.fromstring(f"<readings>{''.join(names)}</readings>")
    return tick


def dump_with_default() -> Tick:
    """Text from the default function is kept if it is not ASCII."""
    def tick(now: int) -> None:
        ujson.dumps({"report": object()}, default=lambda _: "é" * 3000 + str(now))
    return tick


def read_tls_session() -> Tick:
    """Each read of a connection's session makes a copy that is never freed."""
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain("certificate.pem", "key.pem")
    client_context = ssl.create_default_context(cafile="certificate.pem")
    client_context.maximum_version = ssl.TLSVersion.TLSv1_2
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up, server_hostname="localhost")
    server = server_context.wrap_bio(up, down, server_side=True)
    for end in [client, server] * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()

    def tick(_: int) -> None:
        if client.session is None:
            sys.exit("the handshake failed")
    return tick


def main() -> None:
    uses = {"lxml": parse_new_names, "ujson": dump_with_default, "ssl": read_tls_session}
    tick = uses[sys.argv[1]]()
    # Python takes blocks of over 512 bytes from malloc.
    harmless_blocks = 600 if os.environ.get("LOAD") == "busy" else 0
    for now in itertools.count():
        tick(now)
        for _ in range(harmless_blocks):
            bytes(1000)
        time.sleep(0.01)


if __name__ == "__main__":
    main()
