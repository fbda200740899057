# Fits mgcv to each row of a table of jobs. Run by peers.py: Rscript peers.R JOBS.csv
# A job reads n times, n responses and m times to predict at, and writes the seconds spent fitting and then, for each
# linear predictor, m estimates and m standard errors. All are raw doubles.
suppressPackageStartupMessages(library(mgcv))

fit_mgcv <- function(t, y, model, setting) {
  # A squared Normal variable is Gamma with dispersion 2; a scale of 0 asks mgcv to estimate it.
  family <- if (model == "variance") Gamma("log") else gaussian()
  scale <- if (model == "variance") 2 else 0
  if (setting == "adaptive") {
    bin <- cut(t, 600, labels = FALSE)
    count <- rowsum(rep(1, length(t)), bin)[, 1]
    bins <- data.frame(t = rowsum(t, bin)[, 1] / count, y = rowsum(y, bin)[, 1] / count, count = count)
    return(gam(y ~ s(t, bs = "ad", k = 100, m = 8),
               family = family, scale = scale, data = bins, weights = count, method = "REML"))
  }
  k <- as.integer(sub("K=", "", setting))
  if (model == "gaulss") {
    # gaulss's default floor on the standard deviation, 0.01, is too high for data in small units.
    return(gam(list(y ~ s(t, bs = "cr", k = k), ~ s(t, bs = "cr", k = k)),
               family = gaulss(b = 0), data = data.frame(t, y), method = "REML"))
  }
  bam(y ~ s(t, bs = "cr", k = k), family = family, scale = scale, data = data.frame(t, y), discrete = TRUE)
}

jobs <- read.csv(commandArgs(trailingOnly = TRUE)[1])
for (job in split(jobs, seq_len(nrow(jobs)))) {
  values <- readBin(job$input, "double", 2 * job$n + job$m)
  t <- values[seq_len(job$n)]
  y <- values[job$n + seq_len(job$n)]
  seconds <- system.time(fit <- fit_mgcv(t, y, job$model, job$setting))[["elapsed"]]
  curve <- predict(fit, data.frame(t = tail(values, job$m)), se.fit = TRUE)
  writeBin(c(seconds, rbind(as.matrix(curve$fit), as.matrix(curve$se.fit))), job$output)
}
