-- Work for Debian's own programs, which have no frame pointers, and how whole their stacks are.
local support = require "spec.support"

local shipped = {}

local PYTHON = [[
import json, re
def parse(n): return json.loads(json.dumps({"id": n, "tags": [str(i) for i in range(20)]}))
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
for n in range(%d):
    sorted(parse(n)["tags"], key=lambda tag: re.sub("1+", "x", tag))
    fib(8)]]

-- The benchmark starts only once this very server has said that the port is its own.
local REDIS = [[
/usr/bin/redis-server --bind 127.0.0.1 --port %d --save '' --dir DIR --logfile DIR/log & server=$!
until grep -qs 'Ready to accept' DIR/log; do kill -0 $server || exit 1; sleep 0.01; done
/usr/bin/redis-benchmark -h 127.0.0.1 -p %d -q -n %d -P 8 -r 10000 -t set,get,lpush,zadd,hset >/dev/null
kill $server; wait $server; rm DIR/log]]

--- Each has the `program` that it needs, the `thread` name that is of interest, and a `command` that
--- takes about so many seconds and keeps its files in a directory.
shipped.CASES = {
  {
    program = "/usr/bin/xz", thread = "xz",
    command = function(seconds, directory)
      local input = ("%s/xz-%s"):format(directory, seconds)
      support.shell(("seq 9999999 | head -c %d >%s"):format(seconds * 2e6 // 1, input))
      return { "/usr/bin/xz", "-kf", input }
    end,
  },
  {
    program = "/usr/bin/python3", thread = "python3",
    command = function(seconds) return { "/usr/bin/python3", "-c", PYTHON:format(seconds * 4e4 // 1) } end,
  },
  {
    program = "/usr/bin/redis-server", thread = "redis-server",
    command = function(seconds, directory)
      local port = 20000 + require("perfbpf.native").getpid() % 10000
      return { "sh", "-c", (REDIS:format(port, port, seconds * 1e5 // 1):gsub("DIR", directory)) }
    end,
  },
}

--- Whether the kernel starts a program or a thread there.
local function is_entry(frame)
  local file <close> = frame.module and require("perfbpf.symbols.elf").open(frame.module)
  local start = frame.unnamed and tonumber(frame.name:match("%+(0x%x+)%]$") or "")
  return frame.name:find("^_*clone3?$") or frame.name == "_start" or frame.name == "thread_start"
    or file and start and start == file:offset_of(file.entry)
end

--- Of a thread's samples that have user frames, how many there are and how many reach its entry.
function shipped.count_whole(profile, thread)
  local all, whole, verdicts = 0, 0, {}
  for _, stack in ipairs(profile.stacks) do
    local outermost = stack.frames[2]
    if stack.frames[1].name == thread and outermost.kind ~= "kernel" then
      if verdicts[outermost] == nil then
        verdicts[outermost] = is_entry(outermost) or false
      end
      all, whole = all + stack.samples, whole + (verdicts[outermost] and stack.samples or 0)
    end
  end
  return all, whole
end

return shipped
