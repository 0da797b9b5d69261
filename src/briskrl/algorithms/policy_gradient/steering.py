"""Two feedback loops, which let one recipe serve tasks that would each want their own tuning."""

import math

_LEAST_RATE_SHARE, _MOST_BOOST = 0.01, 100.0


def steer_rate(share: float, kl: float, limit: float) -> float:
    """The next share of the scheduled rate. It falls fast and recovers slowly.

    The fourth root keeps the noise of one rollout's KL out of the rate.
    """
    correction = min(max((limit / max(kl, 1e-12)) ** 0.25, 0.5), 1.1)
    return min(max(share * correction, _LEAST_RATE_SHARE), 1.0)


def steer_entropy(boost: float, entropy: float, least: float) -> float:
    """The next multiple of the scheduled entropy bonus, which grows while entropy is too low."""
    shortfall = max(1 - entropy / least, -1.0) if least > 0 else -1.0
    return min(max(boost * math.exp(shortfall / 2), 1.0), _MOST_BOOST)
