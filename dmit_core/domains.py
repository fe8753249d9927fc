"""What may name a domain: it has to be typed after `--domain`."""

import re

GROUP = "domain"  # the one group of a model whose domains are alternatives to each other


def check_domain_names(names: list[str]) -> None:
    if len({name.lower() for name in names}) != len(names) or len(names) < 2:
        raise ValueError(f"domains need two different names or more, not {', '.join(names)}")
    for name in names:
        if not re.fullmatch(r"[^\W\d][\w -]*", name):
            raise ValueError(f"{name!r} cannot name a domain: use a letter, then letters or digits")
