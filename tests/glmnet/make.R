# Runs each glmnet call of docs/translation.md, and writes its data and its coefficients.
# From the project's root, in a UTF-8 locale: Rscript tests/glmnet/make.R
suppressMessages(library(glmnet))
glmnet.control(epsnr = 1e-14, mxitnr = 1000)

set.seed(1)
n <- 60
z <- matrix(rnorm(n * 5), n) + 0.5 * rnorm(n)
x <- round(sweep(z, 2, c(1, 4, 0.3, 2, 1), "*") + 1, 3)
colnames(x) <- paste0("x", 1:5)
score <- drop(z %*% c(1, -0.7, 0.4, 0, 0))
w <- sample(1:4, n, replace = TRUE)
o <- round(runif(n), 3)
fold <- rep(1:5, length.out = n)
targets <- data.frame(
  gaussian = round(3 * score + 2 * rnorm(n) + 5, 3),
  second = round(z[, 1] - 2 * z[, 4] + rnorm(n), 3),
  binomial = rbinom(n, 1, plogis(2 * score)),
  poisson = rpois(n, exp(score / 2 + o)),
  Gamma = round(rgamma(n, 4, 4 / exp(score / 2)), 3),
  multinomial = max.col(cbind(score, z[, 4], 0) + rnorm(3 * n))
)
write.csv(cbind(x, w, o, fold, targets), "tests/glmnet/data.csv", row.names = FALSE, quote = FALSE)

# tests/test_translation.py has the same values.
λ <- 0.08
ρ <- 0.3
u <- 2.5
v <- c(1, 3, 0, 2, 0.5)
grid <- c(2, 1, 0.5, 0.2, 0.1, 0.05, 0.02)

# The page's calls, to a tight tolerance.
glmnet <- function(x, y, family = "gaussian", ...) {
  glmnet::glmnet(x, y, family, thresh = 1e-18, maxit = 1e7, ...)
}
cv.glmnet <- function(...) glmnet::cv.glmnet(..., thresh = 1e-18, maxit = 1e7)

page <- readLines("docs/translation.md", encoding = "UTF-8")
calls <- sub("^\\| `([^`]*)`.*", "\\1", grep("^\\| `[^`]*glmnet\\(", page, value = TRUE))
lines <- paste("# glmnet", packageVersion("glmnet"), "- for each output, the intercept and the slopes")
for (call in calls) {
  family <- c(Filter(function(name) grepl(name, call), names(targets)), "gaussian")[1]
  y <- if (grepl("mgaussian", call)) as.matrix(targets[1:2]) else targets[[family]]
  found <- eval(parse(text = call))
  if (inherits(found, "glmnet")) found <- coef(found)
  numbers <- unlist(lapply(if (is.list(found)) found else list(found), as.numeric))
  lines <- c(lines, paste0(call, "\t", paste(signif(numbers, 9), collapse = " ")))
}
writeLines(lines, "tests/glmnet/coefficients.tsv")
