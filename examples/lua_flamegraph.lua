-- Profiles a Lua function, from its own calls down into the kernel, and draws a flame graph.
-- Usage: perfbpf examples/lua_flamegraph.lua [OUTPUT.svg]
local function write_log(path)
  local log <close> = assert(io.open(path, "w"))
  for request = 1, 20000 do
    log:write(("GET /item/%d 200 %d\n"):format(request * 7919 % 5000, request % 900)):flush()
  end
end

local function parse_log(path)
  local bytes = {}
  for line in io.lines(path) do
    local url, size = line:match("^GET (%S+) %d+ (%d+)")
    bytes[url] = (bytes[url] or 0) + tonumber(size)
  end
  return bytes
end

local function rank(bytes)
  local urls = {}
  for url in pairs(bytes) do
    urls[#urls + 1] = url
  end
  local function is_larger(a, b) return bytes[a] > bytes[b] end
  table.sort(urls, is_larger)
end

local function main()
  local path = os.tmpname()
  for _ = 1, 20 do
    write_log(path)
    rank(parse_log(path))
  end
  os.remove(path)
end

local profile = assert(pb.profile("cpu-clock", main))
print(profile)
assert(profile:save(arg[1] or "flamegraph.svg", { title = "Writing and parsing a log in Lua" }))
