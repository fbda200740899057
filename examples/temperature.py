"""Seattle's weather: a temperature that reverts to a seasonal level, and rain as a seasonal Markov chain."""

from pathlib import Path

import pandas as pd

import tfp_markov as tm

weather = pd.read_csv(Path(__file__).parent / "data" / "seattle.csv", index_col="date", parse_dates=True)

# Daily data run in years, so a period of 1 is the yearly season.
temperature = tm.OrnsteinUhlenbeck(mu=tm.Varying(period=1), sigma=tm.Varying(period=1))
temperature.fit(weather["temp_max"])
print(temperature.summary())
print(temperature.forecast(7)[["mean", "lower", "upper"]])
temperature.plot("temperature.png")

# State 0 is a dry day and state 1 a wet one.
rain = tm.MarkovChain(tm.Varying(period=1))
rain.fit((weather["precipitation"] > 0).astype(int))
print(rain.curves(["2015-01-15", "2015-07-15"]).T)
