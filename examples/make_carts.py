"""Write carts.csv: two made-up carts with UWB tags, logged in millimetres and Berlin's local time.

python examples/make_carts.py > examples/carts.csv
"""

import random
from datetime import datetime, timedelta

import numpy as np

START = datetime(2026, 3, 14, 10)
RATE_HZ = 5
SECONDS = 90
NOISE_MM = 15
# Each cart's waypoints: the second, and x and y in millimetres.
ROUTES = {
    "cart-a": [(0, 0, 0), (16, 8000, 0), (26, 8000, 5000), (56, 8000, 5000), (72, 0, 5000),
               (82, 0, 0), (90, 0, 0)],
    "cart-b": [(0, 2000, 2000), (30, 2000, 2000), (50, 12000, 2000), (60, 12000, 7000),
               (90, 1000, 7000)],
}  # fmt: skip
# A tag's logger writes this when it has no fix.
NO_FIX = {("cart-b", 200): "ERR"}


def main() -> None:
    noise = random.Random(0)
    print("Time,Tag ID,X,Y")
    for step in range(SECONDS * RATE_HZ):
        second = step / RATE_HZ
        stamp = (START + timedelta(seconds=second)).isoformat(" ", "milliseconds")
        for cart, route in ROUTES.items():
            seconds, *axes = np.transpose(route)
            x, y = (round(noise.gauss(np.interp(second, seconds, each), NOISE_MM)) for each in axes)
            print(stamp, cart, NO_FIX.get((cart, step), x), y, sep=",")


if __name__ == "__main__":
    main()
