local harness = require "bench.harness"

local function lua(source)
  return { harness.LUA, "-e", source }
end

harness.compare {
  name = "require", peer_name = "bare lua5.4", at_most = 4, runs = 51,
  ours = lua('require "perfbpf"'), peer = lua(""),
}

-- `require` alone loads nothing yet, so this is what the first real call adds.
harness.compare {
  name = "require, and load the C core", peer_name = "bare lua5.4", at_most = 4, runs = 51,
  ours = lua('require "perfbpf"; require "perfbpf.native"'), peer = lua(""),
}
