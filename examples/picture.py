"""Draw the README's picture: held-out digits, before and after a metric is learned."""

import sys

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from marginratio.estimators import SoftLMNN

X, X_test, y, y_test = train_test_split(*load_digits(n_class=6, return_X_y=True), random_state=0)
maps = {"Principal components": PCA(2), "SoftLMNN": SoftLMNN(n_components=2, refit=True)}
figure = Figure(figsize=(8, 3.4), layout="constrained")
for axes, (name, mapping) in zip(figure.subplots(1, 2), maps.items(), strict=True):
    Z, Z_test = mapping.fit_transform(X, y), mapping.transform(X_test)
    accuracy = KNeighborsClassifier(5).fit(Z, y).score(Z_test, y_test)
    dots = axes.scatter(*Z_test.T, c=y_test, cmap="tab10", vmin=0, vmax=9, s=12)
    axes.set(title=f"{name}: 5-NN accuracy {accuracy:.0%}", xticks=[], yticks=[])
    print(axes.get_title())
figure.legend(*dots.legend_elements(), title="digit", loc="outside right center", frameon=False)
figure.savefig(sys.argv[1] if sys.argv[1:] else "digits.png", dpi=100)
