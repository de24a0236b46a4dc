"""The HTML page's one table of clean, bounded strings."""

from onnx_conform.support.text import clean, one_line


class StringTable:
    """Numbers each distinct string. The empty one is 0."""

    def __init__(self) -> None:
        self.numbers = {"": 0}
        self.characters = 0

    def line(self, text: str, limit: int = 300) -> int:
        return self._number(bounded_line(text, limit))

    def text(self, text: str, limit: int) -> int:
        return self._number(text if _is_fit(text, limit) else clean(text, limit))

    def lines(self, texts: tuple[str, ...], count: int, limit: int) -> int:
        return self._number("\n".join(bounded_line(text, limit) for text in texts[:count]))

    def _number(self, text: str) -> int:
        number = self.numbers.get(text)
        if number is None:
            number = self.numbers[text] = len(self.numbers)
            self.characters += len(text)
        return number


def bounded_line(text: str, limit: int) -> str:
    return text if _is_fit(text, limit) else one_line(text, limit)


def _is_fit(text: str, limit: int) -> bool:
    """Nearly all are, and this is much quicker than cleaning."""
    return len(text) <= limit and text.isprintable()
