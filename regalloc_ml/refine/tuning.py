from typing import Final, final


@final
class Tuning:
    def __init__(self) -> None:
        self.optimism = 0.8
        self.chain_theta = 0.5
        self.loser_theta = 0.1
        self.easy = 0.4
        self.closed = 3.0
        self.noise = 2.0
        self.floor = 0.1
        self.reach = 8.0
        self.lead_reach = 32.0
        self.chances = 1.0
        self.heat = 0.1
        self.per_step = 50.0
        self.base = 60.0
        self.first = 60.0
        self.liked = 0.6
        self.web = 0.3
        self.opening = 0.3
        self.patience = 12.0
        self.decay = 4.0
        self.vacate = 0.3
        self.scatter = 0.5
        self.power = 0.0
        self.a = 0.75
        self.b = 8.0
        self.c = 16.0
        self.d = 10.0
        self.stats: dict[str, float] = {}

    def count(self, key: str, amount: float) -> None:
        self.stats[key] = self.stats.get(key, 0.0) + amount


T: Final = Tuning()
