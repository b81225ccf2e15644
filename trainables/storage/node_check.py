"""What a node of a cluster can reach. It imports little, since every node runs it before a study starts."""

from trainables.storage.files import write_bytes
from trainables.storage.location import Location, read_if_present


def access_problem(inputs: list[tuple[str, Location]], token_file: Location, reply: Location) -> str | None:
    """Why this node cannot run trials, if it cannot. It copies the driver's `token_file` to `reply`, as proof."""
    try:
        for key, place in inputs:
            if not place.exists():
                return f"has no {place} ({key})"
        if (content := read_if_present(token_file)) is None:
            return "does not see the files that the driver writes to --out"
        write_bytes(reply, content)
    except OSError as error:
        return f"failed with: {error}"
    return None
