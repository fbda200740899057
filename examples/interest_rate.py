"""The US 10-year rate since 1962: how its volatility changed, and how little the data say about mean reversion."""

from pathlib import Path

import tfp_markov as tm

data = tm.read_csv(Path(__file__).parent / "data" / "treasury_10y.csv")

model = tm.CoxIngersollRoss()
model.fit(data)
print(model.summary())
print(model.forecast(52)[["mean", "lower", "upper"]].iloc[[0, 12, 51]])
model.plot("interest_rate.png")

# Does the noise really grow with the square root of the rate? CKLS learns the power, which CIR holds at 0.5.
free_power = tm.CKLS()
free_power.fit(data)
print(free_power.curves()["gamma"].iloc[0])
