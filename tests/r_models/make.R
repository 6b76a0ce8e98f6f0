# Runs each call under "R's glm and its relatives" in docs/translation.md, and writes its data and its results.
# From the project's root, in a UTF-8 locale: Rscript tests/r_models/make.R
suppressMessages({library(MASS); library(survival)})

set.seed(1)
n <- 120
d <- data.frame(x1 = round(rnorm(n), 3), x2 = round(rnorm(n), 3), g = sample(3, n, TRUE))
score <- d$x1 - d$x2 / 2
d$years <- round(runif(n, 0.3, 2), 2)
d$trials <- sample(3:9, n, TRUE)
d$y <- round(score * d$g + rnorm(n), 3)
d$yes <- rbinom(n, 1, plogis(score))
d$share <- rbinom(n, d$trials, plogis(score)) / d$trials
d$count <- rnbinom(n, 2, mu = d$years * exp(1 + score / 2))
d$amount <- ceiling(10 * rgamma(n, 3, 3 / exp(score / 2)))
d$grade <- findInterval(score + rlogis(n), c(-1, 0.5, 2))
write.csv(d, "tests/r_models/data.csv", row.names = FALSE, quote = FALSE)

# The page's calls, to a tight tolerance.
tight <- list(glm = glm.control(1e-14, 100), glm.nb = glm.control(1e-12, 100), polr = list(reltol = 1e-15))
page <- readLines("docs/translation.md", encoding = "UTF-8")
calls <- sub("^\\| `([^`]*)`.*", "\\1", grep("^\\| `(lm|glm|glm.nb|polr|coxph)\\(", page, value = TRUE))
lines <- paste("#", R.version.string, "- the estimates in rising order, and then their errors")
for (text in calls) {
  call <- str2lang(text)
  call$control <- tight[[as.character(call[[1]])]]
  fit <- eval(call)
  estimates <- c(coef(fit), fit$zeta)
  errors <- sqrt(diag(suppressMessages(vcov(fit))))
  numbers <- c(sort(estimates), errors[order(estimates)])
  lines <- c(lines, paste0(text, "\t", paste(signif(numbers, 9), collapse = " ")))
}
writeLines(lines, "tests/r_models/coefficients.tsv")
