"""Forecast next year's sunspot number from the last twelve, after Weigend, Huberman and Rumelhart (1990).

The yearly numbers are NOAA's (public domain), as statsmodels ships them. Everything is chosen on the years up
to 1920; the later ones are forecast once, at the end.
"""

import argparse
import functools

import numpy as np
from statsmodels.datasets import sunspots

import tinygrad_bp as tb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="try 2 settings in place of 24, with 1 seed for 3")
quick = parser.parse_args().quick

series = sunspots.load_pandas().data.set_index("YEAR")["SUNACTIVITY"].loc[:1979]
x, t = tb.sliding_windows(series, 12)
years = series.index[12:].to_numpy()  # of the targets


def arv(forecasts, first, last):
    """Average relative variance: the squared error over these years, in units of the series' variance."""
    return np.mean((forecasts - t)[(first <= years) & (years <= last)] ** 2) / series.var(ddof=0)


def net(last, power, hidden, decay):
    """Forecasts for every year, by a net that learns the numbers to this `power` up to the year `last`."""
    known = years <= last
    mean, spread = np.mean(t[known] ** power), np.std(t[known] ** power)
    inputs, targets = (x**power - mean) / spread, (t[:, None] ** power - mean) / spread
    model = tb.nn.MLP([12, hidden, 1])
    weights = model.parameters()[::2]
    optimizer = tb.optim.LevenbergMarquardt(model.parameters())
    for _ in range(40):  # weight decay is one more residual for each weight
        optimizer.step(lambda: [model(inputs[known]) - targets[known], *[decay**0.5 * w for w in weights]])
    return np.maximum(tb.predict(model, inputs)[:, 0] * spread + mean, 0) ** (1 / power)


def linear(last):
    inputs, known = np.column_stack([x, np.ones(len(x))]), years <= last
    return inputs @ np.linalg.lstsq(inputs[known], t[known])[0]


def validate(forecaster):
    """Forecast three spans of 35 years, each after learning only the years before it."""
    return np.mean([arv(forecaster(last), last + 1, last + 35) for last in (1815, 1850, 1885)])


def trial(seed, **settings):
    return {"validation ARV": validate(functools.partial(net, **settings))}


grid = {"power": [1, 0.5], "hidden": [2, 4, 8], "decay": [0.3, 1, 3, 10]}
if quick:
    grid |= {"hidden": [4], "decay": [3]}
results = tb.studies.sweep(trial, grid, seeds=1 if quick else 3)
chosen = results.best_settings("validation ARV")
print(results, f"\n\nChosen: {chosen}. The linear model's validation ARV is {validate(linear):.3f}.\n")

restarts = tb.studies.sweep(lambda seed: net(1920, **chosen), seeds=2 if quick else 10).values("result")
forecasts = {"last year again": x[:, -1], "linear": linear(1920), "mean of the nets": restarts.mean(axis=0)}
spans = [(1712, 1920), (1921, 1955), (1956, 1979)]
print(f"{'ARV':<18}", *[f"{first}-{last}" for first, last in spans], sep="  ")
for name, forecast in forecasts.items():
    print(f"{name:<18}", *[f"{arv(forecast, *span):9.3f}" for span in spans], sep="  ")
singles = [arv(forecast, 1921, 1955) for forecast in restarts]
print(f"The {len(singles)} nets alone score from {min(singles):.3f} to {max(singles):.3f} on 1921-1955.")
