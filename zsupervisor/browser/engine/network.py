"""Pages may use the network, and Chromium itself may not.

Each release brings another service that ignores `--disable-background-networking`. So the browser
is given a proxy that does not exist, and only the context that holds the pages gets a way out.
"""

from urllib.request import getproxies

from playwright.async_api import ProxySettings

_NOWHERE = "off.invalid"
SWITCHES = (
    f"--proxy-server={_NOWHERE}",
    f"--host-resolver-rules=MAP {_NOWHERE} ~NOTFOUND",  # without asking DNS
    "--disable-background-networking",
    # These work inside the pages' context. Autofill reports each form to Google, unless its
    # server has a port that Chromium bans.
    f"--autofill-server-url=https://{_NOWHERE}:1",
    "--disable-domain-reliability",
    "--no-pings",
)


def route_for_pages() -> ProxySettings:
    """What the proxy variables ask for. Playwright takes one proxy, so that of https wins."""
    named = getproxies()
    proxies = {scheme: named.get(scheme) or named.get("all") for scheme in ("https", "http")}
    server = next(filter(None, proxies.values()), None)
    if server is None:
        return {"server": _NOWHERE, "bypass": "localhost,*"}
    direct = ["localhost"]  # which keeps Playwright from sending loopback to the proxy
    direct += (f"{scheme}://*" for scheme, proxy in proxies.items() if not proxy)
    for host in named.get("no", "").replace(",", " ").split():
        direct += host.lstrip("."), f"*.{host.lstrip('.')}"
    return {"server": server.replace("socks5h:", "socks5:"), "bypass": ",".join(direct)}
