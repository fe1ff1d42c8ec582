"""Checks before faces get a name, or people a list: is it a second spelling, and is it somebody else's name?"""

from collections.abc import Collection, Iterable, Sequence

from faceleaf.client import Client
from faceleaf.errors import Conflict
from faceleaf.jobs.searching import search_remaining
from faceleaf.protocol.words import spelling_of

_NAMES_ASKED_SINGLY = 50  # for more, one listing of everybody costs less


def respelt(given: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Maps each new name to a known or earlier one from which it differs only in case, accents or spacing."""
    firsts = {spelling_of(name): name for name in known}
    new = (name for name in given if name not in known)
    return {name: other for name in new if (other := firsts.setdefault(spelling_of(name), name)) != name}


def people_like(client: Client, names: Collection[str]) -> set[str]:
    """Has everybody, with a face or only a watch, who is spelt like one of these names. It may have others too."""
    likes: Iterable[str | None] = names if len(names) <= _NAMES_ASKED_SINGLY else [None]
    people = {each.person for like in likes for each in client.people(like=like)}
    return people | {each.person for like in likes for each in client.watchlists(like=like) if each.person}


def list_names(client: Client) -> set[str]:
    return {each.name for each in client.lists()}


def can_compare_with(client: Client, person: str) -> bool:
    """False for a new name, and in a gallery that has no threshold."""
    return bool(client.person(person).faces) and client.describe().max_distance is not None


def require_likeness(client: Client, ids: Sequence[str], person: str) -> None:
    """Raises `Conflict` if the person has faces, and none of these stored faces matches one of them."""
    if ids and can_compare_with(client, person):
        replies = search_remaining(client, ids, k=1, exact=True, filter={"person": [person]})
        if not any(reply.matches for reply in replies):
            raise unconfirmed(f"there is already a {person}, and these faces match none of theirs")


def unconfirmed(doubt: str) -> Conflict:
    return Conflict(f"{doubt}; nothing was changed. If this is meant, send `confirm` as true")
