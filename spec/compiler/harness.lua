-- Runs compiled functions in the real kernel, on arguments of the test's choosing.
local compile = require "perfbpf.bpf.compile"
local handle = require "perfbpf.util.handle"
local pb = require "perfbpf"

local harness = {}

local Refused = { __tostring = function(self) return self.refusal end }

local Loaded = {}
Loaded.__index = Loaded

--- Runs it once. The arguments are what k.arg gives.
function Loaded:__call(...)
  local arguments = table.move({ ... }, 1, select("#", ...), 1, { 0, 0, 0, 0, 0, 0 })
  return assert(self.program:run { context = ("j"):rep(#arguments):pack(table.unpack(arguments)) })
end

function Loaded:__close()
  self.program:close()
end

function harness.load(fn)
  local compiled, failure = compile.translate("raw_tracepoint", fn, {})
  if not compiled then
    error(setmetatable({ refusal = failure.message }, Refused))
  end
  local program, message, _, log = compile.load("raw_tracepoint", compiled, "lua")
  if not program then
    error(("%s\n%s\n%s"):format(message, (log or ""):sub(-1500), compiled.listing():sub(1, 6000)), 2)
  end
  return setmetatable({ program = program, compiled = compiled, stats = program.statistics }, Loaded)
end

--- Where a string's bytes are in this process, for `k.user_string`. They follow the header that %p points to.
function harness.address_of(text)
  local HEADER = 24
  return tonumber(("%p"):format(text)) + HEADER
end

local TAGS = { [1] = true, [2] = false }

--- Makes a function of up to four integers run in the kernel. It gives an integer, a boolean or
--- nil, or "error" if the run ended early.
function harness.in_kernel(fn)
  local k = pb.kernel
  local guard <close> = handle.guard()
  local out = assert(guard:hold(pb.map { type = "array", value = "s64[2]", max_entries = 1 }))
  local loaded = harness.load(function()
    local result = fn(k.arg(1), k.arg(2), k.arg(3), k.arg(4))
    if not result or result == true or type(result) ~= "number" then
      out:set(0, { result and 1 or result == false and 2 or 3 })
    else
      out:set(0, { 4, result })
    end
  end)
  guard:release()
  return setmetatable({ loaded = loaded }, {
    __call = function(_, ...)
      local errors = loaded.stats().errors
      out:set(0, {})
      loaded(...)
      local tag, value = table.unpack(out:get(0))
      assert(loaded.stats().errors - errors == (tag == 0 and 1 or 0), "the error count is wrong")
      return tag == 0 and "error" or tag == 4 and value or TAGS[tag]
    end,
    __close = function()
      loaded:__close()
      out:close()
    end,
  })
end

return harness
