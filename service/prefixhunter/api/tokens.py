"""Which tokens are in force: those that are set, or else generated ones where they are needed."""

import logging
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from prefixhunter.addresses import is_loopback
from prefixhunter.api.access import ROLES, Policy
from prefixhunter.settings import TOKEN, Settings
from prefixhunter.store.folder import kept_secret

log = logging.getLogger(__name__)


def policy_of(settings: Settings) -> Policy:
    public = urlsplit(str(settings.public_url or ""))
    given = {role: getattr(settings, f"{role}_token") for role in ROLES}
    tokens = {role: token.get_secret_value() for role, token in given.items() if token}
    # A proxy in front lets others reach a loopback address.
    exposed = not all(map(is_loopback, (settings.listen, public.netloc or "localhost")))
    if exposed and not tokens:
        folder = settings.state / "tokens"
        tokens = {role: _kept(folder / role) for role in ROLES}
        log.info("tokens are required: they are in %s, one file a role", folder)
    return Policy(tokens, f"{public.scheme}://{public.netloc}" if public.netloc else None)


def _kept(path: Path) -> str:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    token = kept_secret(path, secrets.token_hex(24))
    if not TOKEN.fullmatch(token):
        raise ValueError(f"{path} does not hold a token: delete it, and a new one is made")
    return token
