"""Investment by 11 firms over 20 years, with correlated errors within a firm."""

import statsmodels.api as sm

import compositelik as cl

grunfeld = sm.datasets.grunfeld.load_pandas().data
model = cl.IntraclassPairwise.from_formula(
    "invest ~ value + capital", grunfeld, groups="firm"
)
print(model.fit().summary())
