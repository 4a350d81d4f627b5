"""Three pictures of 1,797 handwritten digits of 8 x 8 pixels, saved as digits.png.

The images are the UCI optical recognition set (Alpaydin and Kaynak) that scikit-learn ships.
"""

import matplotlib.pyplot as plt
from PIL import Image
from sklearn.datasets import load_digits

import lowdim
from lowdim import plot

X, digit = load_digits(return_X_y=True)
pca = lowdim.PCA(16).fit(X)

figure, axes = plt.subplot_mosaic(
    [["scree", "scores"], ["rebuilt", "scores"]],
    figsize=(9, 4),
    height_ratios=[2, 1],
    layout="constrained",
)
plot.scree(pca, ax=axes["scree"])
plot.scores(pca, X, color=digit, ax=axes["scores"])
plot.reconstruction(pca, X, shape=(8, 8), ax=axes["rebuilt"])
figure.savefig("digits.png", dpi=90)
Image.open("digits.png").quantize(256).save("digits.png", optimize=True)  # a third of the size
