-- Starts a redis-server of its own, profiles it under redis-benchmark, and draws a flame graph.
-- Usage: perfbpf examples/redis_flamegraph.lua [OUTPUT.svg [REQUESTS]]
local socket = os.tmpname()
local server <close> = assert(pb.spawn {
  "redis-server", "--port", "0", "--unixsocket", socket, "--save", "", stdout = "/dev/null",
})
assert(server:start())

local load = [[
  until redis-cli -s "$1" ping 2>/dev/null; do kill -0 "$3" || exit; sleep 0.01; done
  exec redis-benchmark -s "$1" -n "$2" -P 16 -r 10000 -t set,get,zadd,hset]]
local profile = assert(pb.profile("cpu-clock", {
  pid = server.pid, stdout = "/dev/null",
  command = { "sh", "-c", load, "sh", socket, arg[2] or "500000", server.pid },
}))
os.remove(socket)

print(profile:top(10))
assert(profile:save(arg[1] or "redis.svg", { title = "redis-server under redis-benchmark" }))
