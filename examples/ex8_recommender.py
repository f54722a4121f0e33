"""Exercise 8: collaborative filtering. Optional argument: the course folder."""

import numpy as np
from common import course_data, save

from costfn import plot
from costfn.models import CollaborativeFilter

data = course_data("ex8_movies.mat")
if data is None:
    rng = np.random.default_rng(0)
    taste = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 200))
    data = {"Y": np.clip(np.round(3 + taste / 1.5), 1, 5), "R": rng.random(taste.shape) < 0.2}
X, y = CollaborativeFilter.observed(data["Y"], data["R"])

model = CollaborativeFilter(*data["Y"].shape, n_features=10)
fit = model.fit(X, y, lam=10, normalize=True)
print(fit)
for movie, rating in zip(*fit.recommend(user=0, count=5)):
    print(f"User 0 would give movie {movie} {rating:.1f} stars")

plot.history(fit, label="fit")
save("ex8_recommender")
