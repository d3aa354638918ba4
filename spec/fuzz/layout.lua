-- The body of the layout fuzzer. An error that escapes from here is a finding.
local core = require "perfbpf.native"

local KINDS =
  { "int", "int", "bool", "float", "string", "bytes", "array", "struct", "union", "dynamic" }
local NAMES = { "a", "b", "c", "d" }
local DEEPEST = 4

local input, position

local function next_byte()
  position = position + 1
  return input:byte(position) or 0
end

--- Sizes and offsets are taken as they come, so many descriptions are unsound.
local function next_type(depth)
  local kind, flags = KINDS[next_byte() % (depth < DEEPEST and #KINDS or 6) + 1], next_byte()
  local described = {
    kind = kind, size = next_byte() % 65, signed = flags & 1 ~= 0, flexible = flags & 2 ~= 0,
    relative = flags & 4 ~= 0, values = flags & 8 ~= 0 and { a = next_byte() - 128 } or nil,
  }
  if kind == "array" or kind == "dynamic" then
    described.count, described.element = next_byte() % 9, next_type(depth + 1)
  elseif kind == "struct" or kind == "union" then
    described.fields = {}
    for index = 1, flags >> 6 do
      local bits = next_byte()
      described.fields[index] = {
        name = NAMES[next_byte() % 5], offset = next_byte() % 65, bit_offset = bits & 7,
        bit_size = bits >= 128 and next_byte() % 65 or nil, type = next_type(depth + 1),
      }
    end
  end
  return described
end

return function(bytes)
  input, position = bytes, 0
  local described = next_type(1)
  local is_sound, layout = pcall(core.layout, described)
  if not is_sound then
    return
  end
  layout:has(input:sub(position + 1, position + next_byte() % 8):gsub("\0", "."), nil)
  -- Over 40 bytes a string is a block of its own, so ASan sees a read past its end.
  local payload = input:sub(position + 1, position + 128)
  core.record_stream("ring", nil, layout):decode(payload) -- which takes one that is cut short
  if #payload < layout:size() then
    return
  end
  local value = layout:decode(payload)
  for _, candidate in ipairs { value, payload, next_byte(), "a", { a = value, [1] = value } } do
    local encoded, result = pcall(layout.encode, layout, candidate)
    assert(not encoded or #result == layout:size())
  end
  if described.kind == "int" then
    assert(layout:encode(value) == payload:sub(1, described.size))
  end
end
