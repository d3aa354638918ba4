-- Runs compiled functions in the real kernel, on arguments of the test's choosing.
local Program = require "perfbpf.bpf.program"
local kernel = require "perfbpf.compiler"
local pb = require "perfbpf"
local support = require "spec.support"

local harness = {}

harness.ARCH = support.shell("uname -m"):match("%S+")

function harness.compile(kind, fn, options)
  options = options or {}
  options.arch, options.new_map = options.arch or harness.ARCH, pb.map
  return kernel.compile(kind, fn, options)
end

local Loaded = {}
Loaded.__index = Loaded

--- Runs it once. The arguments are what k.arg gives.
function Loaded:__call(...)
  local arguments = table.move({ ... }, 1, select("#", ...), 1, { 0, 0, 0, 0, 0, 0 })
  return assert(self.program:run { context = ("j"):rep(#arguments):pack(table.unpack(arguments)) })
end

function Loaded:__close()
  self.program:close()
  for _, map in ipairs(self.compiled.created) do
    map:close()
  end
end

function harness.load(fn, kind, options)
  local compiled = assert(harness.compile(kind or "raw_tracepoint", fn, options))
  local program, message, _, log = Program.from_instructions(compiled)
  if not program then
    error(("%s\n%s\n%s"):format(message, (log or ""):sub(-1500), compiled.listing():sub(1, 6000)), 2)
  end
  return setmetatable({ program = program, compiled = compiled, stats = compiled.statistics }, Loaded)
end

local TAGS = { [1] = true, [2] = false }

--- Makes a function of up to four integers run in the kernel. It gives an integer, a boolean or
--- nil, or "error" if the run ended early.
function harness.in_kernel(fn)
  local k = pb.kernel
  local out = assert(pb.map { type = "array", value = "s64[2]", max_entries = 1 })
  local loaded = harness.load(function()
    local result = fn(k.arg(1), k.arg(2), k.arg(3), k.arg(4))
    if not result or result == true or type(result) ~= "number" then
      out:set(0, { result and 1 or result == false and 2 or 3 })
    else
      out:set(0, { 4, result })
    end
  end)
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

--- The message with which a function is refused.
function harness.refusal(fn, kind, options)
  return (support.refusal(harness.compile(kind or "raw_tracepoint", fn, options)))
end

return harness
