# Usage: leaps.R FOLDER. Reads the problem that jobs/selection.py wrote, and times regsubsets on it.
library(leaps)
folder <- commandArgs(TRUE)[1]
read <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path))
}
y <- read("y")
X <- matrix(read("X"), length(y))
start <- Sys.time()
fit <- regsubsets(X, y, nvmax = ncol(X), method = "exhaustive", really.big = TRUE)
cat(as.numeric(Sys.time() - start, units = "secs"))
writeBin(as.double(t(summary(fit)$which[, -1])), file.path(folder, "result"))
