"""What bounds the speed-ups: the time that no rewrite of the graph saves, and the noise of the measurement."""

from original import speed_up
from race import Race
from scores import Column, Scores

from zoosmith.optimizer.runtime.profiles import profile

PRODUCTS = ("Conv", "Gemm", "MatMul")  # also as parts of the names of the runtime's fused operators


def print_table(races: list[Race]) -> None:
    share, noise = Column("In convolutions and products", "{:.0%}"), Column("Against itself", "{:.2f}x")
    scores = Scores(Column("Latency", "{:.1f} ms"), share, noise)
    for race in races:
        feed = race.original.feeds[0]
        kernels = profile(race.source, feed)
        seconds = sum(kernel.seconds for kernel in kernels)
        in_products = sum(kernel.seconds for kernel in kernels if any(word in kernel.op for word in PRODUCTS))
        scores.add(race.name, seconds * 1000, in_products / seconds, speed_up(race.source, race.source, feed))
