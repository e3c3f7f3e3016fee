"""Tells a local path from another address of an artifact, and takes secrets out of an address.

Deploy scripts read the address from the log, so it is kept as the user gave it. The log can never
forget an entry, so passwords, tokens and signatures are the exception.
"""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

# A scheme has two letters or more, since one letter is a Windows drive.
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+:", re.I)

# A login stands between :// and @. Its password may hold a slash or a question mark. What follows
# a colon is no password if it is a port, or an image's tag before its digest.
_LOGIN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<user>[^/:?#\[]*)"
    r"(?P<password>:(?!\d+(?:/|[?#]\w+=))[^@]*(?:@[^/?]*)?)?@(?!sha\d+:)",
    re.I,
)
# In these schemes the word before the @ names a container or an account, which a script needs.
_SCHEMES_THAT_NEED_USER = ("abfs", "abfss", "wasb", "wasbs", "ssh", "sftp", "scp", "hdfs")
# So many letters and digits in a row are a token, not a name. A judgement: GitHub's and Hugging
# Face's tokens have more than 30, and the names of models are broken by hyphens and dots.
_TOKEN = re.compile(r"[A-Za-z0-9]{24}")

# The names of the options that hold a secret: whole names, and endings as in X-Amz-Signature.
_SECRET_OPTION = re.compile(
    r"sig|sas|code|pass|pw|pwd|hdnts|session|"
    r".*(token|secret|password|passwd|passphrase|signature|credentials?|key|keyid|accessid|"
    r"auth|authorization|jwt|hmac|ticket|sessionid)"
)


def has_scheme(address: str) -> bool:
    """Return whether an address begins with a scheme, such as `s3:` or `azureml:`."""
    return _SCHEME.match(address) is not None


def local_path(address: str) -> Path | None:
    """Return the absolute path on this machine that an address names, or None if it names none.

    A relative name counts as a path only if it exists, because `org/model` or `model:v3` may as
    well be a name in a model registry.
    """
    if address.lower().startswith("file:/"):
        url = urlsplit(address)
        if url.netloc.lower() not in ("", "localhost"):
            return None
        address = unquote(url.path)
    path = os.path.expanduser(address)
    is_share = path.startswith("//")
    is_plainly_a_path = (os.path.isabs(path) and not is_share) or path.startswith(("./", "../"))
    return Path(os.path.abspath(path)) if is_plainly_a_path or os.path.exists(path) else None


def without_secrets(address: str) -> str:
    """Return an address without its logins, and without the options that hold secrets."""
    # fsspec chains addresses, as in zip://model.pkl::s3://bucket/all.zip.
    chain = re.split(r"::(?=\w+://)", address)
    return "::".join(map(_link_without_secrets, chain))


def _link_without_secrets(address: str) -> str:
    place, *parts = re.split("([?#;])", _LOGIN.sub(_without_login, address))
    for separator, part in zip(parts[::2], parts[1::2], strict=True):
        options = part.split("&")
        kept = [option for option in options if not _is_secret(option, separator)]
        if kept:
            place += separator + "&".join(kept)
    return place


def _without_login(login: re.Match[str]) -> str:
    scheme, user = login["scheme"], login["user"]
    if scheme.lower() in _SCHEMES_THAT_NEED_USER:
        return f"{scheme}://{user}@"
    # Over HTTP a lone user is a token. Elsewhere, as in hf://gpt2@main, it is a model's name.
    if login["password"] or "http" in scheme.lower() or _TOKEN.search(user):
        return f"{scheme}://"
    return login[0]


def _is_secret(option: str, separator: str) -> bool:
    """Return whether one `name=value` of an address's query or fragment holds a secret."""
    name, has_value, value = option.partition("=")
    if not has_value:
        # After a #, a long word is a commit.
        return separator == "?" and _TOKEN.search(name) is not None
    letters = re.sub("[^a-z]", "", unquote(name).lower())
    # Every JSON web token begins with eyJ, whatever its option is called.
    return _SECRET_OPTION.fullmatch(letters) is not None or value.startswith("eyJ")
