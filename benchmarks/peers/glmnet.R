# Usage: glmnet.R FOLDER. Reads the problem that jobs/regression.py wrote, and times glmnet on it.
suppressMessages(library(glmnet))
folder <- commandArgs(TRUE)[1]
read <- function(name, type = "double") {
  path <- file.path(folder, name)
  readBin(path, type, file.size(path))
}
y <- read("y")
alphas <- read("alphas")
l1_ratio <- read("l1_ratio")
X <- if (file.exists(file.path(folder, "indptr"))) {
  starts <- read("indptr", "integer")
  sparseMatrix(i = read("indices", "integer"), p = starts, x = read("X"), index1 = FALSE,
               dims = c(length(y), length(starts) - 1))
} else {
  matrix(read("X"), length(y))
}
# glmnet scales y to unit size, which changes the ridge term unless it is so already.
size <- sqrt(mean(y^2))
l1 <- alphas * l1_ratio / size
l2 <- alphas * (1 - l1_ratio)
options <- list(X, y / size, lambda = l1 + l2, alpha = l1[1] / (l1[1] + l2[1]),
                standardize = FALSE, thresh = 1e-14, maxit = 1e7)
glmnet.control(fdev = 0, devmax = 1)
folds <- if (file.exists(file.path(folder, "folds"))) read("folds", "integer")
invisible(glmnet(X[, 1:2], y))
start <- Sys.time()
fit <- if (is.null(folds)) {
  do.call(glmnet, c(options, intercept = FALSE))
} else {
  do.call(cv.glmnet, c(options, list(foldid = folds)))
}
cat(as.numeric(Sys.time() - start, units = "secs"))
result <- if (is.null(folds)) as.matrix(fit$beta) * size else fit$cvm * size^2
writeBin(as.vector(result), file.path(folder, "result"))
