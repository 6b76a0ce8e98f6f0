# The R end of r_session.py. It evaluates code from standard input until that closes.
# Every vector travels as its length followed by its entries.

requests <- file("stdin", "rb")
replies <- file("/dev/stdout", "wb", raw = TRUE)
sink(stderr())
# This process may be killed, and would then leave the folder behind.
unlink(tempdir(), recursive = TRUE)
set.seed(0)

receive <- function(type) {
  count <- readBin(requests, "integer")
  if (length(count) == 0) quit()
  readBin(requests, type, count)
}

send <- function(values) {
  writeBin(length(values), replies)
  writeBin(values, replies)
  flush(replies)
}

# Return the seconds that evaluating the argument takes.
timed <- function(work) {
  start <- Sys.time()
  force(work)
  as.double(Sys.time()) - as.double(start)
}

repeat {
  code <- rawToChar(receive("raw"))
  reply <- tryCatch(
    list(error = "", values = as.double(suppressWarnings(eval(str2expression(code))))),
    error = function(condition) list(error = conditionMessage(condition), values = double())
  )
  send(charToRaw(reply$error))
  send(reply$values)
}
