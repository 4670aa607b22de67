"""Numbers as the terminal and the report both show them."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def human_size(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**unit:.1f} {'KMGT'[unit - 1]}iB" if unit else f"{size} B"
