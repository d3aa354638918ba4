-- A script that prints some metrics of /bin/true, against perf stat -M, both on a modelled processor.
local harness = require "bench.harness"
local processors = require "spec.support.processors"
local support = require "spec.support"

if not harness.has_program("a script with a metric", "perf") then
  return
end

for _, case in ipairs { { "skylake", "IPC" }, { "sapphire-rapids", "TopdownL1" }, { "zen3", "l2_cache" } } do
  local model, name = table.unpack(case)
  local cache <close> = support.directory()
  local function on_model(...)
    local words = {}
    for word in processors.prefix(model):gmatch("%S+") do
      words[#words + 1] = word:gsub("'", "")
    end
    words[#words + 1] = "XDG_CACHE_HOME=" .. cache.path
    return table.move({ ... }, 1, select("#", ...), #words + 1, words)
  end
  local script = on_model(harness.LUA, "-e",
    ('print(assert(require("perfbpf").stat(%q, { command = { "/bin/true" } })))'):format(name))
  local peer = on_model("perf", "stat", "-M", name, "/bin/true")
  harness.command(script)
  harness.compare {
    name = ("%s on %s"):format(name, model), peer_name = "perf stat -M", at_most = 1.2, runs = 31,
    ours = script, peer = peer,
  }
  harness.compare {
    name = "the same, with nothing cached", peer_name = "perf stat -M", runs = 9, peer = peer,
    ours = function()
      support.shell("rm -rf " .. support.quote(cache.path .. "/perfbpf"))
      return harness.command(script)
    end,
  }
end
