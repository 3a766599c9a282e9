-- The one argument is the body of a POST, or "" for a GET.
function init(arguments)
  if arguments[1] ~= "" then
    wrk.method, wrk.body = "POST", arguments[1]
  end
end

function done(summary, latency)
  local errors = summary.errors
  -- wrk answers 0 when its correction for stalls adds samples below the least it saw.
  local p99 = latency:percentile(99)
  print(string.format(
    '{"operations": %d, "seconds": %f, "p99": %s, "errors": %d}',
    summary.requests, summary.duration / 1e6, p99 > 0 and p99 / 1e6 or "null",
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
