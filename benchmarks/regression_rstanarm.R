# rstanarm's default run (four chains of 2,000 iterations) on one core. Prints: name, seconds, P(the last arm is best).
# Its prior on the sites' sd is its own, since it offers no half-normal. It has no random walk, and no survival model.
suppressMessages(library(rstanarm))
options(mc.cores = 1)
folder <- commandArgs(trailingOnly = TRUE)[1]

report <- function(name, fit, effects) {
  seconds <- system.time(draws <- as.matrix(suppressWarnings(fit)))[["elapsed"]]
  best <- max.col(-cbind(0, draws[, effects])) == length(effects) + 1
  cat(name, seconds, mean(best), "\n")
}

indo <- read.csv(file.path(folder, "indo_rct.csv"))
report("indo", stan_glmer(
  I(outcome == "1_yes") ~ rx + I(risk - 2.5) + gender + (1 | site), indo, binomial,
  prior = normal(0, c(1, 0.5, 1)), prior_intercept = normal(-2, 1.5), seed = 1, refresh = 0
), "rx1_indomethacin")

dystonia <- read.csv(file.path(folder, "cdystonia.csv"))
dystonia$arm <- factor(dystonia$treat, 3:1)
report("cdystonia", stan_lmer(
  twstrs_w4 ~ arm + I((twstrs_w0 - 45) / 10) + (1 | site), dystonia,
  prior = normal(0, 10), prior_intercept = normal(45, 20), seed = 1, refresh = 0
), c("arm2", "arm1"))
