"""The headers that visitors' browsers send with a cross-origin `fetch`, behind a proxy."""

import random
from functools import cache

VISITORS = 10_000

_SYSTEMS = [
    ("Windows", "Windows NT 10.0; Win64; x64"),
    ("macOS", "Macintosh; Intel Mac OS X 10_15_7"),
    ("Linux", "X11; Linux x86_64"),
    ("Android", "Linux; Android 10; K"),
]
_LANGUAGES = ["en-US", "en-GB", "de-DE", "fr-FR", "es-ES", "pt-BR", "ja-JP", "hi-IN", "nl-NL", "pl-PL"]


def _browser(draw: random.Random) -> dict[str, str]:
    release = draw.randrange(110, 150)
    platform, system = draw.choice(_SYSTEMS)
    phone = platform == "Android"
    kind = draw.random()
    if kind < 0.1:
        return {"User-Agent": f"Mozilla/5.0 ({system}; rv:{release}.0) Gecko/20100101 Firefox/{release}.0"}
    if kind < 0.3:
        major, minor = draw.randrange(15, 19), draw.randrange(8)
        return {
            "User-Agent": f"Mozilla/5.0 (iPhone; CPU iPhone OS {major}_{minor} like Mac OS X) "
            f"AppleWebKit/605.1.15 (KHTML, like Gecko) Version/{major}.{minor} Mobile/15E148 Safari/604.1"
        }
    return {
        "sec-ch-ua-platform": f'"{platform}"',
        "User-Agent": f"Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko) "
        f"Chrome/{release}.0.0.0 {'Mobile ' * phone}Safari/537.36",
        "sec-ch-ua": f'"Chromium";v="{release}", "Google Chrome";v="{release}", "Not.A/Brand";v="99"',
        "sec-ch-ua-mobile": f"?{phone:d}",
    }


@cache
def visitors() -> list[str]:
    """Each visitor's header lines. No two are alike."""
    draw = random.Random(0)
    heads = []
    for number in range(VISITORS):
        language = draw.choice(_LANGUAGES)
        headers = _browser(draw) | {
            "Content-Type": "application/json",
            "Accept": "*/*",
            "Origin": "https://www.shop.example",
            "Sec-Fetch-Site": "same-site",
            "Sec-Fetch-Mode": "cors",
            "Sec-Fetch-Dest": "empty",
            "Referer": f"https://www.shop.example/products/{draw.randrange(100_000)}",
            "Accept-Encoding": "gzip, deflate, br, zstd",
            "Accept-Language": f"{language},{language[:2]};q=0.9",
            "X-Forwarded-For": f"198.18.{number // 256}.{number % 256}",
        }
        heads.append("".join(f"{name}: {value}\r\n" for name, value in headers.items()))
    return heads
