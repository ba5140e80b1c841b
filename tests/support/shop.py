"""A shop whose offers come and go, and in which a click depends on the visitor's features and the offer's."""

import numpy as np

POSITIONS = np.array([1, 0.6, 0.35])


class Shop:
    def __init__(self, seed, size=200):
        self._dice = dice = np.random.default_rng(seed)
        self._tastes, self._brands = dice.normal(0, 0.8, (5, 8)), dice.normal(0, 0.3, 12)
        self._made = 0
        self.offers, self._traits = map(list, zip(*(self._offer() for _ in range(size)), strict=True))

    def replace_a_tenth(self):
        self.offers = list(self.offers)
        for at in self._dice.permutation(len(self.offers))[: len(self.offers) // 10]:
            self.offers[at], self._traits[at] = self._offer()

    def visitor(self):
        """Their features, the chance that they click each offer in the first slot, and their luck in each slot."""
        dice = self._dice
        segment, (budget, age, idle) = int(dice.integers(5)), dice.normal(size=3).round(2).tolist()
        category, brand, price, rating, discount, own = np.array(self._traits).T
        odds = self._tastes[segment, category.astype(int)] + self._brands[brand.astype(int)] + own - 2.5
        odds += 0.4 * price * (budget - 0.5) + 0.3 * rating + 0.25 * discount * age
        features = {"segment": f"s{segment}", "device": f"d{dice.integers(3)}", "budget": budget, "age": age, "x": idle}
        return features, 1 / (1 + np.exp(-odds)), dice.random(len(POSITIONS))

    def _offer(self):
        dice, self._made = self._dice, self._made + 1
        category, brand, colour = dice.integers([8, 12, 6]).tolist()
        price, rating, discount, *idle = dice.normal(size=7).round(2).tolist()
        features = {"category": f"c{category}", "brand": f"b{brand}", "colour": f"k{colour}"}
        features |= {"price": price, "rating": rating, "discount": discount} | dict(zip("wxyz", idle, strict=True))
        traits = category, brand, price, rating, discount, dice.normal(0, 0.25)
        return {"type": f"offer-{self._made}", "features": features}, traits
