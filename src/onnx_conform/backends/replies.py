"""Pick a server's replies out of whatever else it prints."""

import os
import re
from dataclasses import dataclass

LONGEST_MESSAGE = 1 << 13  # bytes; the rest of its line is dropped
_LONGEST_OPENING = 48  # a ticket, a word and the space after it


@dataclass(frozen=True)
class Reply:
    ticket: str
    word: str
    message: str


class ReplyReader:
    """Issues tickets that no chatter holds by chance, and finds them again however the stream is cut into pieces."""

    def __init__(self) -> None:
        self._stem, self._issued = f"@{os.urandom(6).hex()}-", 0
        # Not only at the start of a line: a library may have left its last one unfinished.
        self._opening = re.compile(rf"({self._stem}\d{{1,12}}) (ok|unsupported|error)(?=\s)".encode())
        self.unfinished = b""  # what may yet become a reply

    def new_ticket(self) -> str:
        self._issued += 1
        return f"{self._stem}{self._issued}"

    def feed(self, data: bytes) -> tuple[list[Reply], bytes]:
        """The replies that are now complete, and the bytes that are certainly part of none."""
        replies: list[Reply] = []
        unread, chatter = self.unfinished + data, b""
        while found := self._opening.search(unread):
            chatter += unread[: found.start()]
            message, line_end, following = unread[found.end() :].partition(b"\n")
            message = message[:LONGEST_MESSAGE]
            if not line_end:
                self.unfinished = found[0] + message
                return replies, chatter
            replies.append(Reply(found[1].decode(), found[2].decode(), message.decode("utf-8", "replace").strip()))
            unread = following
        start = unread.rfind(b"@", -_LONGEST_OPENING)
        self.unfinished = unread[start:] if start >= 0 and b"\n" not in unread[start:] else b""
        return replies, chatter + unread.removesuffix(self.unfinished)
