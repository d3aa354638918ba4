-- Whatever the bytes, each call gives a result or a refusal, and none raises.
local pb = require "perfbpf"

function pb.on_note() end

local function read_all(path)
  local reader <close>, message = pb.read(path)
  if not reader then
    return assert(message:find(path, 1, true))
  end
  for record in reader:records() do
    assert(record.kind)
  end
  assert(reader:done() and tostring(reader) and tostring(reader.recording))
end

return function(input)
  local path = os.tmpname()
  assert(io.open(path, "wb")):write(input):close()
  read_all(path)
  local profile, memory = pb.profile { file = path }, pb.memory { file = path }
  os.remove(path)
  assert(not profile or tostring(profile) and profile:folded())
  for _, by in ipairs(memory and { "region", "symbol", "function", "thread" } or {}) do
    assert(memory:top(3, by))
  end
  assert(not memory or tostring(memory) and memory:svg())
end
