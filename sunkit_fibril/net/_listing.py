"""Find the files in an archive's directory listings."""

import re
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import urlopen

from bs4 import BeautifulSoup, SoupStrainer
from sunpy.net.scraper import Scraper
from sunpy.time import TimeRange

_TIMEOUT_SECONDS = 60
_NO_ANSWER = (
    "NSO's server is reported to ignore some cloud addresses, GitHub's runners among them; from there, use a mirror "
    "or another machine."
)


@dataclass(frozen=True, order=True)
class ListedFile:
    """One image in an archive."""

    time: datetime
    url: str


def list_frames(pattern: str, name: re.Pattern[str], start: datetime, end: datetime) -> list[ListedFile]:
    """
    Return the files from ``start`` to ``end`` in the directories of a `~sunpy.net.scraper.Scraper` pattern.

    ``name`` must match the whole of a file's name, and capture its date and its time of day.
    """
    frames = set()
    # Scraper.filelist would pass a server's error off as a day without images, and has no timeout.
    for directory in Scraper(format=pattern).range(TimeRange(start, end)):
        for url in _links(directory) or ():
            if not (url.startswith(directory) and (match := name.fullmatch(url.removeprefix(directory)))):
                continue
            try:
                time = datetime.fromisoformat(f"{match[1]}T{match[2]}")
            except ValueError:
                continue
            if start <= time <= end:
                frames.add(ListedFile(time, url))
    return sorted(frames)


def check_archive(top: str) -> None:
    """
    Raise unless the listing of ``top`` has a directory named for a year or a month.

    After a search that found nothing, this tells a cloudy day from an archive that has moved.
    """
    links = _links(top)
    if not any(re.match(r"\d{4,8}(/|$)", url.removeprefix(top)) for url in links or ()):
        state = "does not exist" if links is None else "does not list the archive's directories"
        raise ConnectionError(
            f"{top} {state}, so the archive seems to have moved. Put its new address at the start of the client's "
            "pattern."
        )


def _links(directory: str) -> list[str] | None:
    """Return the addresses in a directory, or `None` if the server says that there is no such directory."""
    scheme = urlsplit(directory).scheme
    if scheme not in ("http", "https", "ftp"):
        raise ValueError(f"Cannot list {directory}: the client's pattern must start with http://, https:// or ftp://.")
    try:
        with urlopen(directory, timeout=_TIMEOUT_SECONDS) as response:
            page = response.read().decode(errors="replace")
    except (OSError, EOFError, HTTPException) as error:
        reason = getattr(error, "reason", error)
        if isinstance(error, HTTPError):
            error.close()
        # FTP servers reply 550 for a missing directory, and some for an empty one.
        if getattr(error, "code", 0) == HTTPStatus.NOT_FOUND or (
            scheme == "ftp" and re.search(r"\b550\b", str(reason))
        ):
            return None
        hint = f" {_NO_ANSWER}" if isinstance(reason, TimeoutError) and "nso.edu" in directory else ""
        raise ConnectionError(
            f"Could not list {directory}: {error}. Check the connection, or try later.{hint}"
        ) from error
    if scheme == "ftp":
        return [directory + quote(line.split()[-1]) for line in page.splitlines() if line.strip()]
    anchors = BeautifulSoup(page, "html.parser", parse_only=SoupStrainer("a")).find_all("a", href=True)
    # After a redirection, absolute links start with the new address.
    links = (urljoin(response.url, str(anchor["href"])) for anchor in anchors)
    return [directory + url.removeprefix(response.url) if url.startswith(response.url) else url for url in links]
