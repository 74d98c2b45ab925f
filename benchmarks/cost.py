"""The time and memory that it takes to optimize a model."""

from pathlib import Path

from printing import paragraph
from race import Race, print_failures
from scores import Scores, behind, columns, least
from tools import DEFAULT, PEERS, UNVERIFIED


def is_large(source: Path) -> bool:
    """Is it beyond what one protobuf message holds?"""
    return sum(file.stat().st_size for file in source.parent.iterdir()) > 2**31


def print_table(races: list[Race], repeat: int) -> None:
    time, unverified_time, _ = times = columns("{:.2f} s", "Time", "`--no-verify`", "Best peer")
    memory, unverified_memory, _ = sizes = columns("{:.0f} MB", "Memory", "`--no-verify`", "Best peer")
    scores = Scores(*times, *sizes)
    for race in races:
        scores.add(
            race.name,
            race.seconds(DEFAULT, repeat),
            race.seconds(UNVERIFIED, repeat),
            least(race.seconds(peer, repeat) for peer in PEERS),
            race.megabytes(DEFAULT),
            race.megabytes(UNVERIFIED),
            least(map(race.megabytes, PEERS)),
        )
    leads = {ours: peer.over(ours) for *both, peer in (times, sizes) for ours in both}
    scores.add_means("Lead, geometric mean", leads)
    paragraph(
        behind("in time", leads[time]),
        behind("in memory", leads[memory]),
        behind("in time with `--no-verify`", leads[unverified_time]),
        behind("in memory with `--no-verify`", leads[unverified_memory]),
    )
    print_failures(races, (DEFAULT, UNVERIFIED, *PEERS))
