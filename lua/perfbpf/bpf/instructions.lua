-- Loads bare instructions, with their source lines.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local map_source = require "perfbpf.bpf.map_origin"
local refusal = require "perfbpf.bpf.refusal"

local instructions = {}

---@class perfbpf.bpf.Line
---@field instruction integer from 0
---@field file string
---@field line integer
---@field text string?

---@class perfbpf.bpf.Code
---@field type string
---@field name string?
---@field instructions string
---@field lines perfbpf.bpf.Line[]?
---@field keep any

local PROGRAM_TYPES = {
  socket_filter = 1, kprobe = 2, tracepoint = 5, perf_event = 7, raw_tracepoint = 17,
}
local LOG_SIZES = { 1 << 18, (1 << 24) - 1 }
local LARGEST_LINE, COLUMN_BITS = (1 << 22) - 1, 10

--- The kernel wants the first line at instruction 0, and the rest in rising order.
---@param request table
---@param lines perfbpf.bpf.Line[]
---@return perfbpf.core.Descriptor? btf
local function add_lines(request, lines)
  local writer, records, last = require("perfbpf.types.btf_writer").new(), {}, -1
  for _, line in ipairs(lines) do
    local at = last < 0 and 0 or line.instruction
    if at > last and at < #request.instructions // 8 then
      last = at
      records[#records + 1] = ("I4I4I4I4"):pack(at, writer:text(line.file),
        writer:text(((line.text or ""):gsub("%c", " "))),
        math.max(0, math.min(line.line, LARGEST_LINE)) << COLUMN_BITS)
    end
  end
  request.functions = ("I4I4"):pack(0, writer:func(request.name))
  request.lines = table.concat(records)
  local btf = core.bpf_load_btf(writer:bytes())
  request.btf_fd = btf and btf:fileno()
  return btf
end

---@param code perfbpf.bpf.Code
---@param name string
---@param log string
---@return string
local function explain(code, name, log)
  local verifier = require "perfbpf.bpf.verifier"
  local verdict = verifier.verdict(log)
  for _, line in ipairs(code.lines or {}) do
    if line.instruction <= (verdict.instruction or -1) then
      verdict.file, verdict.line, verdict.text = line.file, line.line, line.text
    end
  end
  return verifier.message(verdict, name)
end

---@param code perfbpf.bpf.Code
---@param name string
---@return perfbpf.core.Descriptor?, string?, integer?, string? log
function instructions.load(code, name)
  local request = {
    type = check.choice(code.type, "program type", PROGRAM_TYPES),
    name = map_source.kernel_name(name), instructions = code.instructions,
  }
  local _ <close> = code.lines and #code.lines > 0 and add_lines(request, code.lines) or nil
  local descriptor, _, failure = core.bpf_load_program(request)
  -- Logging slows the verifier down, so only a failure pays for it.
  local log ---@type string?
  for _, size in ipairs(descriptor and {} or LOG_SIZES) do
    request.log_size = size
    local logged_failure
    descriptor, _, logged_failure, log = core.bpf_load_program(request)
    if logged_failure ~= errno.ENOSPC then
      break
    end
  end
  if descriptor then
    return descriptor
  elseif log and log ~= "" then
    return nil, explain(code, name, log), failure, log
  end
  return refusal.of(("cannot load program '%s'"):format(name), failure)
end

return instructions
