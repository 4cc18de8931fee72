-- For one wrk thread: sends each body once, until the time is up, then waits for every answer.
-- wrk alone would hang up on the requests in flight, and nobody could say what the counts should be.
local ffi = require("ffi")
ffi.cdef([[
  struct timeval { long seconds, microseconds; };
  int gettimeofday(struct timeval *, void *);
  int getpid(void);
  int kill(int, int);
]])
local SIGINT = 2
local time = ffi.new("struct timeval")
local heads, bodies, size, count, duration, busy = {}
local tried, started, worker

local function now()
  ffi.C.gettimeofday(time, nil)
  return tonumber(time.seconds) + tonumber(time.microseconds) / 1e6
end

function setup(thread) worker = thread end

function init(args)
  for head in io.open(args[1], "rb"):read("*a"):gmatch("%Z+") do heads[#heads + 1] = head end
  bodies = io.open(args[2], "rb"):read("*a")
  size, duration, busy = tonumber(args[3]), tonumber(args[4]), tonumber(args[5])
  count, sent = #bodies / size, 0
end

function request()
  local number = sent
  if tried then -- wrk asks for one request that it only inspects.
    started = started or now()
    if number == count or now() - started > duration then
      busy = busy - 1
      if busy == 0 then
        seconds = now() - started
        ffi.C.kill(ffi.C.getpid(), SIGINT)
      end
      return "" -- This connection falls silent.
    end
    sent = number + 1
  end
  tried = true
  return heads[number % #heads + 1] .. bodies:sub(number * size + 1, (number + 1) * size)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"sent":%d,"acknowledged":%d,"seconds":%f,"p50":%f,"p99":%f}',
    worker:get("sent"), summary.requests - errors.status, worker:get("seconds") or summary.duration / 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
