-- Compiles a Lua function for this machine, and loads it.
local Map = require "perfbpf.bpf.map"
local Program = require "perfbpf.bpf.program"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local kernel = require "perfbpf.compiler"
local namespace = require "perfbpf.system.namespace"

local compile = {}

--- A name for bpftool to show: the script's, which the kernel limits to 15 plain characters.
---@param fn function
---@return string
function compile.name_of(fn)
  local info = debug.getinfo(fn, "S")
  local script = info.source:match("^@.-([%w_]+)%.lua$") or "lua"
  local line = "_" .. info.linedefined
  return script:sub(1, 15 - #line) .. line
end

--- `options` are the compiler's, less what describes the machine, and `name`.
---@param kind string
---@param fn function
---@param options? table
---@return perfbpf.Program? program
---@return string? message
---@return integer? errno
---@return string? detail the verifier's log, or what the compiler lacked
function compile.load(kind, fn, options)
  local settings = {
    arch = select(2, core.uname()), new_map = Map.open, pid_namespace = namespace.own(),
  }
  for name, value in pairs(options or {}) do
    settings[name] = value
  end
  local compiled, message, code, lacking = kernel.compile(kind, fn, settings)
  if not compiled then
    return nil, message, code, lacking
  end
  local program, refusal, load_code, log = Program.from_instructions {
    type = compiled.type, name = settings.name or compile.name_of(fn),
    instructions = compiled.instructions, lines = compiled.lines, keep = compiled.keep,
  }
  if not program then
    handle.close_all(compiled.created)
    return nil, refusal, load_code, log
  end
  for _, map in ipairs(compiled.created) do
    program:own(map)
  end
  program.listing, program.statistics = compiled.listing, compiled.statistics
  program.takes_stacks, program.passes_samples = compiled.takes_stacks, compiled.passes_samples
  return program
end

--- Runs a function on a raw tracepoint, which unlike a tracepoint event detaches at once.
---@param tracepoint string such as "sched_switch"
---@param fn function
---@return perfbpf.Program? program closing it detaches it
---@return string? message
---@return integer? errno
function compile.hook(tracepoint, fn)
  local program, message, code = compile.load("raw_tracepoint", fn, { name = "pb_" .. tracepoint })
  if not program then
    return nil, message, code
  end
  local link, refusal, attach_code = program:attach_raw_tracepoint(tracepoint)
  if not link then
    program:close()
    return nil, refusal, attach_code
  end
  return program
end

return compile
