# Run by features.py: Rscript features.R FOLDER. Writes each data set with its folds, and with what mgcv's gaulss makes
# of it: the loss of each row when its fold is held out, and the CPU seconds of that fold's fit.
suppressPackageStartupMessages(library(mgcv))

sets <- list(
  boston = function() with(MASS::Boston, data.frame(y = log(medv), lstat, rm, crim, dis, nox)),
  quakes = function() with(quakes, data.frame(y = mag, lat, long, depth, stations)),
  ozone = function() with(na.omit(airquality), data.frame(y = Ozone, Solar.R, Wind, Temp)),
  cpus = function() with(MASS::cpus, data.frame(y = log(perf), log(cbind(syct, mmin, mmax)), cach)),
  births = function() with(MASS::birthwt, data.frame(y = bwt / 1000, age, lwt, smoke, ht, ui))
)
folder <- commandArgs(trailingOnly = TRUE)[1]
invisible(gam(list(mpg ~ s(wt), ~1), family = gaulss(), data = mtcars))

for (name in names(sets)) {
  path <- file.path(folder, paste0(name, ".csv"))
  if (file.exists(path)) next
  data <- sets[[name]]()
  distinct <- sapply(data[-1], function(x) length(unique(x)))
  terms <- ifelse(distinct < 4, names(distinct), sprintf("s(%s, k = %d)", names(distinct), pmin(distinct - 2, 10)))
  set.seed(1)
  data$fold <- sample(rep_len(1:5, nrow(data)))
  data$loss <- data$seconds <- NA
  for (fold in 1:5) {
    out <- data$fold == fold
    time <- system.time(fit <- gam(list(reformulate(terms, "y"), reformulate(terms)), gaulss(), data[!out, ]))
    law <- predict(fit, data[out, ], type = "response")
    data$loss[out] <- -dnorm(data$y[out], law[, 1], 1 / law[, 2], log = TRUE)
    data$seconds[out] <- time[["user.self"]] + time[["sys.self"]]
  }
  write.csv(data, path, row.names = FALSE)
}
